// MONAI Label's REST API, and two routes that give any frame and any label as PNG.

import { fromPng, toPng } from "./masks.js";

export const SILENT = "The server does not answer. Start paan label again, and keep this page open: your work is still here.";

async function call(method, path, query = {}, body = undefined) {
  const plain = body && !(body instanceof FormData);
  const options = plain ? { body: JSON.stringify(body), headers: { "Content-Type": "application/json" } } : { body };
  const response = await fetch(`${path}?${new URLSearchParams(query)}`, { method, ...options }).catch(() => {
    throw new Error(SILENT);
  });
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({}));
  throw new Error(detail ?? `The server failed (${response.status}). Its terminal gives the cause.`);
}

const json = async (...request) => (await call(...request)).json();

async function form(params, mask, width) {
  const body = new FormData();
  body.set("params", JSON.stringify(params));
  if (mask) body.set("label", await toPng(mask, width), "label.png");
  return body;
}

export const info = () => json("GET", "/info/");
export const frames = async () => (await json("GET", "/datastore/", { output: "all" })).objects;
export const nextSample = () => json("POST", "/activelearning/uncertainty", {}, { patience: 2 });
export const picture = async (image) => createImageBitmap(await (await call("GET", "/page/frame", { image })).blob());
export const label = async (image, tag) => fromPng(await (await call("GET", "/page/label", { image, tag })).blob());
export const removeLabel = (id, tag) => call("DELETE", "/datastore/label", { id, tag });
export const train = (epochs) => call("POST", "/train/paan", {}, { max_epochs: epochs });
export const stopTraining = () => call("DELETE", "/train/");
export const trainingLog = async () => (await json("GET", "/train/")).details;

export async function saveLabel(image, tag, mask, width) {
  await call("PUT", "/datastore/label", { image, tag }, await form({ polyp: mask.includes(1) }, mask, width));
}

/** The model's proposal, or `mask` as corrected by the prompts. */
export async function infer(image, prompts = {}, mask = null, width = 0) {
  const body = await form({ ...prompts, result_extension: ".png" }, mask, width);
  const parts = await (await call("POST", "/infer/paan", { image }, body)).formData();
  const { confidences, classes } = JSON.parse(parts.get("params"));
  return { mask: await fromPng(parts.get("image")), confidences, classes };
}
