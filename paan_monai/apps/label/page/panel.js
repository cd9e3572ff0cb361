// The side panel. Names and messages are the user's text, so they only ever become textContent.

import * as server from "./server.js";

export const $ = (id) => document.getElementById(id);
const make = (tag, properties, ...children) => {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
};
const SHOWN = 200; // of the latest frames
const OUTCOMES = { accepted: "gave a new model", rejected: "did not help", failed: "failed" };

export const isTraining = (info) => ["SUBMITTED", "RUNNING"].includes(info.train_stats.paan.status);

export function showTrail(trail, current, open) {
  const first = Math.max(0, Math.min(trail.length - SHOWN, current ? trail.indexOf(current) : Infinity));
  const rows = trail.slice(first, first + SHOWN).reverse().map((entry) => {
    const saved = entry.polyp === undefined ? "labelled" : entry.polyp ? "polyp" : "no polyp";
    const [text, className] = entry.draft ? ["draft", "draft"] : entry.final ? [saved, "saved"] : [entry === current ? "" : "skipped", ""];
    const cells = [make("span", {}, make("bdi", {}, entry.id)), make("span", { className }, text)];
    return make("li", {}, make("button", { title: entry.id, ariaCurrent: entry === current, onclick: () => open(entry) }, ...cells));
  });
  $("trail").replaceChildren(...rows);
  $("trail").querySelector('[aria-current="true"]')?.scrollIntoView({ block: "nearest" });
}

export async function showInfo(info, unreadable) {
  const { completed, total } = info.datastore, stats = info.train_stats.paan, training = isTraining(info);
  Object.assign($("folder"), { textContent: info.folder.split(/[\\/]/).at(-1), title: info.folder });
  Object.assign($("labelled"), { max: total || 1, value: completed });
  $("count").textContent = `${completed} of ${total} frames labelled`;
  const notes = { ...unreadable, ...info.videos.notes };
  $("notes").replaceChildren(...Object.entries(notes).map(([name, note]) => make("li", {}, `${name}: ${note}`)));

  $("epochs").defaultValue = info.trainers.paan.config.max_epochs;
  $("train").disabled = $("epochs").disabled = training || completed < stats.labels_needed;
  $("stop").hidden = $("epoch").hidden = !training;
  $("train").hidden = training;
  Object.assign($("epoch"), { max: stats.total_epochs, value: stats.epoch });
  const [outcome, reason, className] = await describeRound(stats, completed, training);
  Object.assign($("outcome"), { textContent: outcome, className: className ?? "" });
  $("reason").textContent = reason;
}

async function describeRound(stats, completed, training) {
  const last = stats.rounds.at(-1), missing = stats.labels_needed - completed;
  if (training) {
    const progress = `Epoch ${stats.epoch} of ${stats.total_epochs}, best Dice ${stats.best_metric.toFixed(3)}.`;
    return [`Round ${stats.rounds.length + 1} is running`, `${stats.epoch ? progress : "Preparing the frames."} You can go on labelling.`];
  }
  if (stats.status === "STOPPED") return ["Training was stopped", "The served model stays."];
  if (stats.status === "ERROR" && last?.outcome !== "failed") return ["Training failed", (await server.trainingLog()).at(-1), "failed"];
  if (last) return [`Round ${stats.rounds.length} ${OUTCOMES[last.outcome]}`, last.reason, last.outcome];
  return ["", missing > 0 ? `Label ${missing} more to train on your own frames.` : "A new model is served only if it is no worse on labels that it has not seen."];
}
