// A mask is a Uint8Array of 0 and 1, row by row. Its runs are the indices at which the value changes, starting from 0.

export function toRuns(mask) {
  const runs = [];
  for (let at = mask.indexOf(1); at >= 0; at = mask.indexOf(1 - mask[at], at)) runs.push(at);
  return runs;
}

export function fromRuns(runs, length) {
  const mask = new Uint8Array(length);
  for (let i = 0; i < runs.length; i += 2) mask.fill(1, runs[i], runs[i + 1]);
  return mask;
}

export const sameRuns = (a, b) => a.length === b.length && a.every((at, i) => at === b[i]);

/** The mask's pixels, and the lines between them and the rest, as two paths. */
export function toPaths(mask, width) {
  const area = new Path2D(), outline = new Path2D();
  let above = [];
  for (let y = 0; y <= mask.length / width; y++) {
    const row = toRuns(mask.subarray(y * width, (y + 1) * width));
    if (row.length % 2) row.push(width);
    const changes = [...above, ...row].sort((a, b) => a - b); // each pair spans where the two rows differ
    for (let i = 0; i < row.length; i += 2) area.rect(row[i], y, row[i + 1] - row[i], 1);
    for (const x of row) outline.moveTo(x, y), outline.lineTo(x, y + 1);
    for (let i = 0; i < changes.length; i += 2) outline.moveTo(changes[i], y), outline.lineTo(changes[i + 1], y);
    above = row;
  }
  return { area, outline };
}

/** Set the pixels whose centres lie within `radius` of the line between two points. */
export function paint(mask, width, from, to, radius, value) {
  const range = (a, b, end) => [Math.max(0, Math.floor(Math.min(a, b) - radius)), Math.min(end, Math.max(a, b) + radius)];
  const [left, right] = range(from.x, to.x, width), [top, bottom] = range(from.y, to.y, mask.length / width);
  const dx = to.x - from.x, dy = to.y - from.y, length = dx * dx + dy * dy || 1;
  for (let y = top; y < bottom; y++) {
    for (let x = left; x < right; x++) {
      const u = x + 0.5 - from.x, v = y + 0.5 - from.y, along = Math.min(1, Math.max(0, (u * dx + v * dy) / length));
      if ((u - along * dx) ** 2 + (v - along * dy) ** 2 <= radius * radius) mask[y * width + x] = value;
    }
  }
}

export async function fromPng(blob) {
  const bitmap = await createImageBitmap(blob), { width, height } = bitmap;
  const context = new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true });
  context.drawImage(bitmap, 0, 0);
  const pixels = context.getImageData(0, 0, width, height).data;
  return new Uint8Array(width * height).map((_, i) => pixels[4 * i] >> 7);
}

/** A grey PNG of 0 and 255. A canvas would give RGBA, and browsers that resist fingerprinting add noise to that. */
export async function toPng(mask, width) {
  const height = mask.length / width, rows = new Uint8Array(mask.length + height); // each begins with its filter, 0
  const levels = mask.map((value) => value * 255);
  for (let y = 0; y < height; y++) rows.set(levels.subarray(y * width, (y + 1) * width), y * (width + 1) + 1);
  const packed = await new Response(new Blob([rows]).stream().pipeThrough(new CompressionStream("deflate"))).arrayBuffer();
  const header = chunk("IHDR", [...word(width), ...word(height), 8, 0, 0, 0, 0]);
  return new Blob([Uint8Array.of(137, 80, 78, 71, 13, 10, 26, 10), header, chunk("IDAT", new Uint8Array(packed)), chunk("IEND", [])]);
}

const word = (number) => Uint8Array.of(number >>> 24, number >>> 16, number >>> 8, number);

function chunk(name, content) {
  const body = Uint8Array.from([...new TextEncoder().encode(name), ...content]);
  let crc = -1;
  for (const byte of body) {
    crc ^= byte;
    for (let bit = 0; bit < 8; bit++) crc = (crc >>> 1) ^ (crc & 1 ? 0xedb88320 : 0);
  }
  return new Blob([word(content.length), body, word(~crc)]);
}
