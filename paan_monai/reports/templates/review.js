"use strict";
const $ = (selector, within = document) => within.querySelector(selector);
const content = JSON.parse($("#content").textContent);
const [TRUE, FALSE, MISSED] = ["true positive", "false positive", "missed polyp"]; // a spreadsheet would translate "true"
const PAGE_SIZE = 48;
const video = $("video");

const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const percent = (share) => `${100 * share}%`;
const element = (tag, properties) => Object.assign(document.createElement(tag), properties);

function clock(seconds, digits = 1) {
  const whole = Math.floor(seconds * 10 ** digits + 1e-6) / 10 ** digits;
  return `${Math.floor(whole / 60)}:${(100 + (whole % 60)).toFixed(digits).slice(1)}`;
}

function say(text) {
  Object.assign($("#notice"), { textContent: text, hidden: !text });
}

// Each clip is a view, and the stills together are one. An item is an event, a polyp, or a still without polyps.

function itemsOf(input) {
  if (input.id && !input.findings.length) return [{ input, id: input.id, picture: input.picture, clear: true }];
  return input.findings.map((found, index) => ({ input, picture: input.picture, polyp: input.id && index + 1, ...found }));
}

const views = content.clips.map((clip) => ({ clip, items: itemsOf(clip), label: `${clip.name} (${count(clip.findings.length, "event")})` }));
if (content.stills.length || !views.length) {
  const items = content.stills.flatMap(itemsOf).sort((a, b) => (b.confidence ?? -1) - (a.confidence ?? -1));
  const polyps = count(items.filter((item) => !item.clear).length, "finding");
  views.push({ items, label: `${count(content.stills.length, "image")} (${polyps})` });
}
const items = new Map(views.flatMap((view) => view.items.map((item) => [item.id, item])));
const findings = [...items.values()].filter((item) => !item.clear);

// The browser keeps each mark under its finding's id, with no name or path, and notes whether a CSV file has it too.

const STORE = "paan-review-1:";
const here = [...location.pathname].reduce((hash, letter) => (Math.imul(hash, 31) + letter.codePointAt(0)) | 0, 0);
const marks = new Map();
const verdictOf = (id) => marks.get(id)?.verdict ?? "";
const unsaved = () => [...marks].filter(([id, mark]) => !mark.saved && (items.has(id) || (mark.page === here && mark.verdict)));

function withStorage(use) {
  try {
    use(localStorage);
  } catch {
    say("This browser cannot keep marks. Save them as CSV before you close the page.");
  }
}

function recall(key, value) {
  if (key?.startsWith(STORE) && value) marks.set(key.slice(STORE.length), JSON.parse(value));
}

function keep(id, verdict, saved) {
  marks.set(id, { verdict, saved, page: here });
  withStorage((storage) => storage.setItem(STORE + id, JSON.stringify(marks.get(id))));
}

function save() {
  const replaced = unsaved().filter(([id]) => !items.has(id)).map(([id]) => ({ id }));
  const listed = [...items.values()].filter((item) => !item.clear || verdictOf(item.id));
  const fields = ["event", "polyp", "first_time", "last_time", "confidence"];
  const rows = [...listed, ...replaced].map((item) => [...(item.input?.cells ?? ["", ""]), ...fields.map((field) => item[field] ?? ""), verdictOf(item.id), item.id, 1]);
  const quoted = (cell) => (/[",]/.test(cell) ? `"${cell.replaceAll('"', '""')}"` : cell);
  const lines = [["file", "name", ...fields, "verdict", "id", "format_version"], ...rows].map((row) => `${row.map(quoted)}\r\n`);
  const href = URL.createObjectURL(new Blob(["\ufeff", ...lines], { type: "text/csv" }));
  element("a", { href, download: "review.csv" }).click();
  for (const [id, mark] of unsaved()) keep(id, mark.verdict, true);
  say("");
  showMarks();
}

// A spreadsheet may have changed the separators, quotes and case, so a row is known by its id and the cell before it.
function load(text) {
  const rows = [...text.matchAll(/([^,;\t"\r\n]*)[" ]*[,;\t][" ]*(f[0-9a-f]{16})[" ]*[,;\t][" ]*(\d+)[",;\t ]*$/gm)]
    .map(([, verdict, id, version]) => ({ verdict: verdict.trim().toLowerCase(), id, version }));
  if (!rows.length || rows.some((row) => row.version !== "1")) {
    return say("Nothing was loaded. Choose a file that this release's page saved, with verdict, id and format_version as its last columns.");
  }
  const marked = rows.filter((row) => row.verdict);
  const known = marked.filter((row) => items.has(row.id));
  const valid = known.filter((row) => (items.get(row.id).clear ? [MISSED] : [TRUE, FALSE]).includes(row.verdict));
  const changed = valid.filter((row) => verdictOf(row.id) && verdictOf(row.id) !== row.verdict).length;
  if (changed && !confirm(`This file changes ${count(changed, "mark")} made here. Load it?`)) return;
  for (const row of valid) keep(row.id, row.verdict, true);
  const notes = [`Loaded ${count(valid.length, "mark")}.`];
  if (known.length < marked.length) notes.push(`Left out, as marks of other findings: ${marked.length - known.length}.`);
  if (valid.length < known.length) notes.push(`Left out, as not "${TRUE}", "${FALSE}" or "${MISSED}": ${known.length - valid.length}.`);
  say(notes.join(" "));
  showList();
}

// What is on the screen.

let view, shown, page, chosen, stopAt;

function showView() {
  view = views[$("#view").selectedIndex];
  const { clip } = view;
  for (const part of ["video", "#still", "#blank"]) $(part).hidden = true;
  $("#timeline").hidden = !clip;
  $("#title").textContent = clip?.name ?? "";
  $("#facts").textContent = clip ? `${clock(clip.duration)} long, with ${count(clip.findings.length, "event")}` : "";
  video.pause();
  stopAt = undefined;
  if (clip?.video) Object.assign(video, { src: clip.video, hidden: false });
  else showBlank(clip && "There is no video, since no overlays were made.");
  if (clip) showTimeline(clip);
  showList();
}

function showBlank(text) {
  Object.assign($("#blank"), { textContent: text ?? "", hidden: !text });
}

function showTimeline({ levels, duration }) {
  $("#plot svg").setAttribute("viewBox", `0 0 ${levels.length} 100`);
  $("#plot path").setAttribute("d", `M0 100${levels.map((level) => `V${100 - level}h1`).join("")}V100`);
  $("#floor").style.top = `${3.5 * (1 - content.floor)}rem`;
  $("#cursor").style.left = 0;
  $("#spans").replaceChildren(...view.items.map((item) => {
    const span = element("button", { title: `Event ${item.event}`, tabIndex: -1, onclick: () => choose(item) });
    Object.assign(span.style, { left: percent(item.first_time / duration), width: percent((item.last_time - item.first_time) / duration) });
    span.dataset.id = item.id;
    return span;
  }));
  const step = [0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800].find((seconds) => duration / seconds <= 8) ?? 3600;
  $("#ticks").replaceChildren(...Array.from({ length: Math.ceil((0.94 * duration) / step) }, (_, index) => {
    const tick = element("span", { textContent: clock(index * step, step < 1 ? 1 : 0) });
    tick.style.left = percent((index * step) / duration);
    return tick;
  }));
}

function showList() {
  const wanted = $("#filter").value;
  shown = view.items.filter((item) => wanted === "all" || (verdictOf(item.id) === wanted && (wanted || !item.clear)));
  const none = view.clip ? "The model raised no event in this clip." : "There are no results here.";
  Object.assign($("#empty"), { hidden: shown.length > 0, textContent: view.items.length ? "No finding matches this filter." : none });
  chosen = undefined;
  showPage(0);
  if (shown.length) choose(shown[0], false);
}

function showPage(number) {
  const pages = Math.ceil(shown.length / PAGE_SIZE);
  page = Math.max(0, Math.min(Math.floor(number) || 0, pages - 1));
  const own = shown.slice(page * PAGE_SIZE, (page + 1) * PAGE_SIZE);
  $("#cards").replaceChildren(...own.map(card));
  $("#list").scrollTop = 0;
  $("#pager").hidden = pages < 2;
  $("#range").textContent = `${page * PAGE_SIZE + 1} to ${page * PAGE_SIZE + own.length} of ${shown.length}${view.clip ? "" : ", the most confident first"}`;
  Object.assign($("#page"), { value: page + 1, max: pages });
  $("#pages").textContent = `of ${pages}`;
  $("#back").disabled = !page;
  $("#on").disabled = page === pages - 1;
  showMarks();
}

function describe(item) {
  if (item.clear) return "No polyp found";
  const { length } = item.input.findings;
  const facts = item.event
    ? [`${clock(item.first_time)} to ${clock(item.last_time)}`, item.class]
    : [length > 1 && `${item.polyp} of ${length}`, item.class, `${Math.round(item.diameter)} px across`];
  return facts.filter(Boolean).join(", ");
}

// A dashed box shows which polyp is meant: on a card, where the outline is thin, and where the image has several.
function picture(item, small) {
  if (!item.picture) return [];
  const image = element("img", { loading: "lazy", decoding: "async", alt: "", src: item.picture });
  if (!item.box || (!small && item.input.findings.length < 2)) return [image];
  const [x, y, width, height] = item.box, gap = item.size[0] / 60;
  const box = `<rect x="${x - gap}" y="${y - gap}" width="${width + 2 * gap}" height="${height + 2 * gap}"/>`;
  return [image, element("div", { innerHTML: `<svg viewBox="0 0 ${item.size.join(" ")}">${box}</svg>` }).firstChild];
}

function card(item) {
  const card = $("#card").content.firstElementChild.cloneNode(true);
  card.dataset.id = item.id;
  $(".picture", card).append(...picture(item, true));
  $("bdi", card).textContent = $("b", card).title = item.event ? `Event ${item.event}` : item.input.name;
  $(".score", card).textContent = item.confidence?.toFixed(2) ?? "";
  $("small", card).textContent = $("small", card).title = describe(item);
  $(".open", card).onclick = () => choose(item);
  for (const button of card.querySelectorAll("[value]")) {
    if ((button.value === MISSED) !== Boolean(item.clear)) button.remove();
    button.onclick = () => {
      keep(item.id, verdictOf(item.id) === button.value ? "" : button.value, false);
      showMarks();
    };
  }
  return card;
}

function showMarks() {
  for (const each of document.querySelectorAll("[data-id]")) {
    const verdict = (each.dataset.verdict = verdictOf(each.dataset.id));
    each.classList.toggle("chosen", each.dataset.id === chosen?.id);
    for (const button of each.querySelectorAll("[value]")) button.setAttribute("aria-pressed", button.value === verdict);
  }
  const value = findings.filter((item) => verdictOf(item.id)).length, waiting = unsaved().length;
  Object.assign($("progress"), { max: findings.length || 1, value });
  $("#marked").textContent = `${value.toLocaleString("en")} of ${count(findings.length, "finding")} marked`;
  $("#unsaved").textContent = waiting ? `${waiting} not saved` : "";
}

function choose(item, play = true) {
  chosen = item;
  const index = shown.indexOf(item);
  if (index >= 0 && Math.floor(index / PAGE_SIZE) !== page) showPage(index / PAGE_SIZE);
  else showMarks();
  if (play) $(".card.chosen")?.scrollIntoView({ block: "nearest" });
  if (view.clip) {
    seek(item.first_time + 0.001); // inside the frame, whichever way its time was rounded
    stopAt = item.last_time;
    if (play && view.clip.video) video.play().catch(() => {}); // onerror says why
  } else {
    $("#still").replaceChildren(...picture(item));
    $("#still").hidden = false;
    showBlank(!item.picture && "There is no picture, since no overlays were made.");
    $("#title").textContent = item.input.name;
    $("#facts").textContent = item.clear ? describe(item) : `Confidence ${item.confidence.toFixed(3)}, ${describe(item)}`;
  }
}

function seek(time) {
  stopAt = undefined;
  if (view.clip.video) video.currentTime = time;
  $("#cursor").style.left = percent(time / view.clip.duration);
}

// An event plays to its last frame, and stays there.
function follow() {
  if (!view.clip) return;
  if (video.currentTime >= stopAt && !video.paused) {
    video.pause();
    seek(stopAt + 0.001);
  }
  $("#cursor").style.left = percent(Math.min(video.currentTime / view.clip.duration, 1));
  if (!video.paused) requestAnimationFrame(follow);
}

function onKey(event) {
  if (!chosen || event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input")) return;
  const verdict = (chosen.clear ? { m: MISSED } : { t: TRUE, f: FALSE })[event.key.toLowerCase()];
  const step = verdict ? 1 : !event.target.matches("video") && { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (!step || (verdict && event.repeat)) return;
  event.preventDefault();
  if (verdict) keep(chosen.id, verdict, false);
  const next = shown[shown.indexOf(chosen) + step];
  if (next) choose(next);
  else showMarks();
}

withStorage((storage) => Object.entries(storage).forEach(([key, value]) => recall(key, value)));
const earlier = unsaved().filter(([id]) => !items.has(id)).length;
if (earlier) say(`The results here have been replaced since you made ${count(earlier, "mark")}. Saving keeps those too, by id alone.`);
$("#errors").hidden = !content.errors.length;
$("#errors summary").textContent = `${count(content.errors.length, "input")} failed, broke off or went unprocessed`;
for (const textContent of content.errors) $("#errors ul").append(element("li", { textContent }));
$("#model").textContent = `Model ${content.weights}, confidence floor ${Number(content.floor.toPrecision(4))}`;
for (const { label } of views) $("#view").append(new Option(label));

$("#view").onchange = showView;
$("#filter").onchange = showList;
$("#back").onclick = () => showPage(page - 1);
$("#on").onclick = () => showPage(page + 1);
$("#page").onchange = ({ target }) => showPage(target.value - 1);
$("#save").onclick = save;
$("#load").onclick = () => $("#file").click();
$("#file").onchange = async ({ target }) => {
  load(await target.files[0].text());
  target.value = "";
};
$("#plot").onpointerdown = $("#plot").onpointermove = (event) => {
  const { left, width } = $("#plot").getBoundingClientRect();
  if (event.buttons === 1 && !event.target.dataset.id) seek(((event.clientX - left) / width) * view.clip.duration);
};
video.onplay = follow;
video.onseeked = () => {
  if (video.currentTime > stopAt + 0.5) stopAt = undefined; // the reviewer has moved on with the video's own controls
  if (video.paused) follow();
};
video.onerror = () => showBlank("The video cannot be played. Keep this page in its folder, and use a browser that plays H.264.");
addEventListener("keydown", onKey);
addEventListener("storage", ({ key, newValue }) => {
  recall(key, newValue);
  showMarks();
});
addEventListener("beforeunload", (event) => {
  if (unsaved().length) event.preventDefault();
});
showView();
