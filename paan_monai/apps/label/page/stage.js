// The frame on screen: its layers, zooming, and what the pointer does. Points are in the frame's pixels.

import { paint, toPaths } from "./masks.js";

const POLYP = "#2bff6a", NOT_POLYP = "#000"; // green is furthest from mucosa, and blue would mean the truth
const MARGIN = 10, DRAG = 5, MOST_ZOOM = 40; // in the screen's pixels

/** It calls `on.click(point, polyp)`, `on.box(edges)` and, once it has painted into its mask, `on.stroke()`. */
export class Stage {
  tool = "add";
  brush = 28; // its diameter on screen
  locked = false; // while the mask is about to be replaced
  moving = false;
  #view = { scale: 1, x: 0, y: 0, fitted: true };
  #prompts = { clicks: [] };
  #element; #layers; #on; #picture; #paths; #drag; #least; #pointer; #requested;

  constructor(element, on) {
    this.#element = element;
    this.#on = on;
    this.#layers = [...element.querySelectorAll("canvas")];
    const top = this.#layers.at(-1);
    top.onpointerdown = (event) => this.#press(event);
    top.onpointermove = (event) => this.#move(event);
    top.onpointerup = top.onpointercancel = (event) => this.#release(event);
    top.onpointerleave = () => ((this.#pointer = null), this.draw());
    top.oncontextmenu = (event) => event.preventDefault();
    top.onwheel = (event) => {
      event.preventDefault();
      this.zoom(1.002 ** -(event.deltaY * (event.ctrlKey ? 5 : 1)), event.offsetX, event.offsetY); // a pinch has Ctrl
    };
    new ResizeObserver(() => (this.#view.fitted ? this.fit() : this.draw())).observe(element);
  }

  get dragging() {
    return Boolean(this.#drag);
  }

  open(picture) {
    this.#picture?.close();
    this.#picture = picture;
    this.#paths = this.#drag = null;
    this.fit();
  }

  show(mask, prompts) {
    this.mask = mask;
    this.#prompts = prompts;
    this.#paths = null;
    this.#render();
  }

  fit() {
    if (!this.#picture) return;
    const { clientWidth: w, clientHeight: h } = this.#element, { width, height } = this.#picture;
    const scale = Math.min((w - 2 * MARGIN) / width, (h - 2 * MARGIN) / height);
    this.#view = { scale, x: (w - scale * width) / 2, y: (h - scale * height) / 2, fitted: true };
    this.#least = scale;
    this.draw();
  }

  zoom(factor, x = this.#pointer?.x ?? this.#element.clientWidth / 2, y = this.#pointer?.y ?? this.#element.clientHeight / 2) {
    const view = this.#view, scale = Math.min(MOST_ZOOM, view.scale * factor), change = scale / view.scale;
    if (scale <= this.#least) return this.fit();
    this.#view = { scale, x: x - (x - view.x) * change, y: y - (y - view.y) * change };
    this.draw();
  }

  draw() {
    this.#requested ??= requestAnimationFrame(() => ((this.#requested = null), this.#render()));
  }

  #point({ x, y }) {
    return { x: (x - this.#view.x) / this.#view.scale, y: (y - this.#view.y) / this.#view.scale };
  }

  #edges({ start, last }) {
    const a = this.#point(start), b = this.#point(last);
    const span = (axis, end) => [a[axis], b[axis]].map((at) => Math.round(Math.min(end, Math.max(0, at)))).sort((p, q) => p - q);
    const [left, right] = span("x", this.#picture.width), [top, bottom] = span("y", this.#picture.height);
    return [left, top, right, bottom];
  }

  get #brushing() {
    return this.tool === "paint" || this.tool === "erase";
  }

  #press(event) {
    if (!this.#picture || this.#drag) return;
    const start = { x: event.offsetX, y: event.offsetY }, other = event.button === 2 || event.shiftKey;
    const polyp = (this.tool === "remove" || this.tool === "erase") === other;
    const kind = this.moving || event.button === 1 ? "pan" : this.#brushing ? "stroke" : "click";
    if (kind === "stroke" && this.locked) return;
    event.target.setPointerCapture(event.pointerId);
    this.#drag = { kind, polyp, start, last: start };
    this.#move(event);
  }

  #move(event) {
    const drag = this.#drag, at = (this.#pointer = { x: event.offsetX, y: event.offsetY });
    if (drag?.kind === "pan") {
      const { scale, x, y } = this.#view;
      this.#view = { scale, x: x + at.x - drag.last.x, y: y + at.y - drag.last.y };
    } else if (drag?.kind === "stroke") {
      const radius = Math.max(0.71, this.brush / 2 / this.#view.scale); // never between the pixels' centres
      paint(this.mask, this.#picture.width, this.#point(drag.last), this.#point(at), radius, +drag.polyp);
      this.#paths = null;
    } else if (drag?.polyp && Math.min(Math.abs(at.x - drag.start.x), Math.abs(at.y - drag.start.y)) > DRAG) {
      drag.kind = "box";
    }
    if (drag) drag.last = at;
    this.draw();
  }

  #release(event) {
    const drag = this.#drag;
    this.#drag = null;
    this.draw();
    if (drag?.kind === "stroke") this.#on.stroke();
    if (!drag || event.type === "pointercancel") return;
    if (drag.kind === "box") {
      const edges = this.#edges(drag);
      if (edges[0] < edges[2] && edges[1] < edges[3]) this.#on.box(edges);
    } else if (drag.kind === "click" && this.tool !== "box") {
      const { x, y } = this.#point(drag.start), { width, height } = this.#picture;
      if (x >= 0 && y >= 0 && x < width && y < height) this.#on.click([Math.floor(x), Math.floor(y)], drag.polyp);
    }
  }

  #render() {
    if (!this.#picture || !this.mask) return;
    const { scale, x, y } = this.#view, ratio = devicePixelRatio;
    const [picture, mask, marks] = this.#layers.map((canvas) => {
      canvas.width = Math.round(canvas.clientWidth * ratio); // which also clears it
      canvas.height = Math.round(canvas.clientHeight * ratio);
      const context = canvas.getContext("2d");
      context.setTransform(scale * ratio, 0, 0, scale * ratio, x * ratio, y * ratio);
      return Object.assign(context, { lineWidth: 1.5 / scale, strokeStyle: POLYP, lineCap: "round" });
    });
    picture.imageSmoothingQuality = "high";
    picture.drawImage(this.#picture, 0, 0);
    this.#paths ??= toPaths(this.mask, this.#picture.width);
    mask.fillStyle = `${POLYP}20`;
    mask.fill(this.#paths.area);
    mask.stroke(this.#paths.outline);

    const circle = (centre, radius) => (marks.beginPath(), marks.arc(centre.x, centre.y, radius / scale, 0, 2 * Math.PI));
    marks.strokeStyle = "#fff";
    for (const { point, polyp } of this.#prompts.clicks) {
      circle({ x: point[0] + 0.5, y: point[1] + 0.5 }, 4.5);
      marks.fillStyle = polyp ? POLYP : NOT_POLYP;
      marks.fill(), marks.stroke();
    }
    if (this.#brushing && this.#pointer) circle(this.#point(this.#pointer), this.brush / 2), marks.stroke();
    const box = this.#drag?.kind === "box" ? this.#edges(this.#drag) : this.#prompts.box;
    marks.setLineDash([6 / scale, 5 / scale]);
    if (box) marks.strokeRect(box[0], box[1], box[2] - box[0], box[3] - box[1]);
  }
}
