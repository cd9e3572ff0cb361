// The session: which frame is open, its edits, and saving them. Edits that are not accepted are kept as a draft label.

import { fromRuns, sameRuns, toRuns } from "./masks.js";
import { $, isTraining, showInfo, showTrail } from "./panel.js";
import * as server from "./server.js";
import { Stage } from "./stage.js";

const POLL = 2000, DRAFT_DELAY = 500; // milliseconds
const KEPT_CLICKS = 50;

// The frames seen so far, oldest first: { id, final, draft, polyp }. One that was opened here also has `steps`, its undo
// history of { runs, clicks, box }, and `at`, its place in them. `start` is the runs of its label or proposal, and
// `kept` those that the server would give back.
let trail = [], current = null, size = null, folder = null, draftTimer;
let queue = Promise.resolve(), pending = 0, leaving = false, polling = false;
const unreadable = {};

const step = () => current.steps[current.at];
const edited = () => !sameRuns(step().runs, current.start);
const unsent = () => current && !sameRuns(step().runs, current.kept);
const otherClicks = (point) => step().clicks.filter((click) => `${click.point}` !== `${point}`).slice(-KEPT_CLICKS);
const maskOf = (runs) => fromRuns(runs, size.width * size.height);

const stage = new Stage($("stage"), {
  click: (point, polyp) => ask(() => refine([...otherClicks(point), { point, polyp }])),
  box: (box) => ask(() => refine([], box)),
  stroke: () => edit(() => push(toRuns(stage.mask))),
});

function report(error) {
  $("error").hidden = !error;
  $("error").textContent = error?.message ?? "";
}

/** Requests that change something run one after another, so that none overtakes an earlier one. */
function inTurn(work) {
  return (queue = queue.then(work).catch(report));
}

/** What the user asked for, during which the page shows that it is busy. */
async function act(work) {
  pending++;
  report(null);
  showControls();
  await inTurn(work);
  pending--;
  showControls();
}

/** An edit by the model. It waits its turn, but never reaches a frame that was not on screen. */
function ask(work) {
  if (current && !leaving) act(work);
}

function edit(work) {
  if (pending || !current) return ask(work);
  work();
  showControls();
}

/** Nothing is accepted or left while the mask is about to change. */
async function leave(work) {
  if (pending || stage.dragging) return;
  leaving = true;
  await act(work);
  leaving = false;
}

async function refine(clicks, box) {
  const points = (polyp) => clicks.filter((click) => click.polyp === polyp).map((click) => click.point);
  const prompts = { foreground: points(true), background: points(false), roi: box };
  const { mask } = await server.infer(current.id, prompts, maskOf(step().runs), size.width);
  push(toRuns(mask), clicks, box);
}

function push(runs, clicks = [], box = undefined) {
  current.steps.splice(current.at + 1, Infinity, { runs, clicks, box });
  goTo(current.at + 1);
}

function goTo(at) {
  current.at = Math.max(0, Math.min(at, current.steps.length - 1));
  stage.show(maskOf(step().runs), step());
  $("hide").ariaPressed = $("stage").classList.toggle("bare", false);
  clearTimeout(draftTimer);
  draftTimer = setTimeout(() => inTurn(keepDraft), DRAFT_DELAY);
}

async function checkFolder() {
  const info = await server.info();
  if ((folder ??= info.folder) !== info.folder) throw new Error(`The server now has another folder than ${folder}. Start it on that one, or reload.`);
  return info;
}

async function keepDraft() {
  if (!unsent()) return;
  const { runs } = step(), draft = edited();
  await checkFolder();
  if (draft) await server.saveLabel(current.id, "draft", maskOf(runs), size.width);
  else if (current.draft) await server.removeLabel(current.id, "draft");
  Object.assign(current, { draft, kept: runs });
  showControls();
  showTrail(trail, current, visit);
}

async function accept() {
  const { runs } = step();
  await checkFolder();
  await server.saveLabel(current.id, "final", maskOf(runs), size.width);
  Object.assign(current, { final: true, polyp: runs.length > 0, start: runs, kept: runs });
  if (current.draft) await server.removeLabel(current.id, "draft");
  current.draft = false;
  const waiting = trail.slice(trail.indexOf(current) + 1).find((entry) => entry.draft || !entry.final);
  await (waiting ? open(waiting) : openNew());
  await refresh();
}

async function open(entry, last = false) {
  await keepDraft();
  const saved = entry.final ? server.label(entry.id, "final").then((mask) => ({ mask })) : server.infer(entry.id);
  const parts = Promise.all([server.picture(entry.id), saved, entry.draft && server.label(entry.id, "draft")]);
  const [picture, { mask, confidences, classes }, draft] = await parts.catch((error) => {
    if (error.message !== server.SILENT) trail = trail.filter((other) => other !== entry); // or it would bar the way
    throw error;
  });
  const start = toRuns(mask), kept = draft ? toRuns(draft) : start;
  if (last) trail = trail.filter((other) => other !== entry).concat(entry);
  current = Object.assign(entry, { start, kept, confidences, classes });
  size = { width: picture.width, height: picture.height };
  stage.open(picture);
  if (!entry.steps) Object.assign(entry, { steps: [{ runs: start, clicks: [] }], at: 0 });
  if (sameRuns(step().runs, kept)) goTo(entry.at);
  else push(kept);
  sessionStorage.setItem(folder, entry.id);
  showTrail(trail, current, visit);
}

async function openNew() {
  await keepDraft();
  const sample = await server.nextSample();
  for (const id of sample.unreadable ?? []) unreadable[id] = "cannot be read as a frame";
  if (sample.id) {
    const entry = trail.find(({ id }) => id === sample.id) ?? { id: sample.id };
    if (entry === current) throw new Error("This is the only frame left to label.");
    return open(entry, true);
  }
  current = null;
  sessionStorage.removeItem(folder);
  showTrail(trail, current, visit);
  await refresh();
}

const visit = (entry) => entry === current || leave(() => open(entry));

async function refresh() {
  const info = await checkFolder(), { completed, total } = info.datastore;
  if ($("error").textContent === server.SILENT) report(null);
  await showInfo(info, unreadable);
  const done = total ? "No frame is left to label. Train a round, or add frames or videos to the folder." : `Put frames or videos in ${folder}.`;
  $("empty").textContent = Object.keys(info.videos.notes).length && info.videos.busy ? "Taking frames from the videos…" : done;
  document.title = `${isTraining(info) ? "Training · " : ""}${completed} of ${total} · PAAN labelling`;
}

async function poll() {
  if (pending || polling || !folder) return;
  polling = true;
  await inTurn(async () => {
    await keepDraft();
    await (current ? refresh() : openNew());
    showControls();
  });
  polling = false;
}

function describe() {
  if (edited()) return [unsent() ? "Edited" : "Edited, and kept as a draft", "draft"];
  if (current.final) return [current.start.length ? "Saved" : "Saved as no polyp", "saved"];
  const sure = current.confidences.map((confidence, index) =>
    `${Math.min(99, Math.round(100 * confidence))}% ${current.classes[index] ?? ""}`.trim());
  return [sure.length ? `Proposal, confidence ${sure.join(", ")}` : "No polyp proposed", ""];
}

function showControls() {
  const place = current ? trail.indexOf(current) : trail.length, [textContent, className] = current ? describe() : ["", ""];
  document.body.ariaBusy = stage.locked = pending > 0;
  $("empty").hidden = Boolean(current);
  $("name").title = $("name").textContent = current?.id ?? "";
  $("hint").hidden = !current;
  Object.assign($("state"), { textContent, className });
  const enabled = {
    undo: current?.at > 0, redo: current?.at < current?.steps.length - 1, clear: current && step().runs.length, reset: current && edited(),
    back: place > 0, accept: current, none: current, hide: current, in: current, out: current, fit: current,
  };
  for (const [id, on] of Object.entries(enabled)) $(id).disabled = !on;
}

function chooseTool(chosen) {
  for (const button of $("tools").children) button.ariaPressed = button === chosen;
  stage.tool = chosen.dataset.tool;
  $("hint").textContent = chosen.dataset.hint;
  stage.draw();
}

const actions = {
  undo: () => edit(() => goTo(current.at - 1)),
  redo: () => edit(() => goTo(current.at + 1)),
  clear: () => edit(() => push([])),
  reset: () => edit(() => push(current.start)),
  hide: () => ($("hide").ariaPressed = $("stage").classList.toggle("bare")),
  in: () => stage.zoom(1.5),
  out: () => stage.zoom(1 / 1.5),
  fit: () => stage.fit(),
  back: () => visit(trail.at(current ? trail.indexOf(current) - 1 : -1)),
  skip: () => {
    const next = current && trail[trail.indexOf(current) + 1];
    leave(() => (next ? open(next) : openNew()));
  },
  accept: () => leave(accept),
  none: () => leave(() => (push([]), accept())),
  train: () => $("epochs").reportValidity() && act(() => server.train($("epochs").valueAsNumber).then(refresh)),
  stop: () => act(() => server.stopTraining().then(refresh)),
};
for (const [id, action] of Object.entries(actions)) $(id).onclick = () => stage.dragging || action();
for (const button of $("tools").children) button.onclick = () => chooseTool(button);
$("size").oninput = () => ((stage.brush = $("size").valueAsNumber), stage.draw());

// A click leaves no button focused, so Enter stays Accept unless the user has tabbed to another.
onmousedown = (event) => {
  if (!event.target.closest("button, canvas")) return;
  event.preventDefault();
  document.activeElement.blur();
};
onkeydown = (event) => {
  let key = event.key.toLowerCase();
  if (event.target === $("epochs") && key !== "t") return;
  if (event.target.matches("button") && (key === "enter" || key === " ")) return;
  if ((event.ctrlKey || event.metaKey) && !event.altKey && key !== "z" && key !== "y") return;
  if (key === "z" && event.shiftKey) key = "y";
  const button = [...document.querySelectorAll("[data-key]")].find((each) => each.dataset.key.split(" ").includes(key));
  if (key === " ") stage.moving = $("stage").classList.toggle("moving", true);
  else if (key === "[" || key === "]") $("size").stepUp(key === "]" ? 1 : -1), $("size").oninput();
  else if (!button || event.altKey) return;
  else if (!event.repeat || ["undo", "redo", "in", "out"].includes(button.id)) button.click();
  event.preventDefault();
};
onkeyup = onblur = (event) => {
  if ((event.key ?? " ") === " ") stage.moving = $("stage").classList.toggle("moving", false);
};
onbeforeunload = (event) => {
  if (!unsent() && !(pending && current)) return;
  inTurn(keepDraft);
  event.preventDefault();
};

chooseTool($("tools").firstElementChild);
$("size").oninput();
setInterval(poll, POLL);
leave(async () => {
  const [info, frames] = await Promise.all([checkFolder(), server.frames()]), last = sessionStorage.getItem(folder);
  const time = ({ final, draft }) => (draft ?? final)?.info.ts ?? Infinity;
  trail = Object.entries(frames)
    .filter(([id, { labels }]) => labels.final || labels.draft || id === last)
    .sort(([, a], [, b]) => time(a.labels) - time(b.labels))
    .map(([id, { labels }]) => ({ id, final: "final" in labels, draft: "draft" in labels, polyp: labels.final?.info.polyp }));
  await showInfo(info, unreadable);
  const resumed = trail.find(({ id }) => id === last) ?? trail.find(({ draft }) => draft);
  await (resumed ? open(resumed) : openNew());
  await refresh();
});
