// Draws each file as a bar across a column's range, so that overlap can be seen.

import { el } from "./dom.js";

const SLIDE_MS = 500;
const MOST_ANIMATED = 2000;

// Returns a bound's place on a linear axis, or NaN if the column's type has none.
function measure(type) {
  if (/^(int|long|float|double|decimal)/.test(type)) return Number;
  if (type === "time") return (value) => Date.parse(`1970-01-01T${value}Z`);
  if (/^timestamp(_ns)?$/.test(type)) return (value) => Date.parse(`${value}Z`);
  return /^(date|timestamptz)/.test(type) ? Date.parse : () => NaN;
}

// Places bounds from 0 to 1: in proportion where they are all numbers or times, and otherwise by rank.
function axisOf(bounds, type) {
  const place = measure(type);
  let [lowest, highest, from, to] = [null, null, Infinity, -Infinity];
  const linear = bounds.every((bound) => {
    const at = place(bound);
    if (at < from) [lowest, from] = [bound, at];
    if (at > to) [highest, to] = [bound, at];
    return Number.isFinite(at);
  });
  if (linear) return { lowest, highest, at: (bound) => (place(bound) - from) / (to - from || 1) };
  const order = (a, b) => place(a) - place(b) || (a < b ? -1 : 1);
  const distinct = [...new Set(bounds)].sort(order);
  const ranks = new Map(distinct.map((bound, rank) => [bound, rank / (distinct.length - 1 || 1)]));
  return { lowest: distinct[0], highest: distinct.at(-1), at: (bound) => ranks.get(bound) };
}

// A file with no bounds could hold any key, so it spans the whole axis.
export function barsOf(files, column, type) {
  const axis = axisOf(files.flatMap((file) => Object.values(file.bounds[column] ?? {})).filter((bound) => bound != null), type);
  const bars = files.map((file) => {
    const { lower, upper } = file.bounds[column] ?? {};
    return { file, lower, upper, partition: JSON.stringify(file.partition), from: lower == null ? 0 : axis.at(lower), to: upper == null ? 1 : axis.at(upper) };
  });
  bars.sort((a, b) => (a.partition === b.partition ? a.from - b.from || a.to - b.to : a.partition < b.partition ? -1 : 1));
  return { bars, axis };
}

// onPoint hears which bar the pointer or the arrow keys are on.
export function rangeChart(onPoint) {
  let [bars, earlier, lit, pointed, slideStart] = [[], [], null, -1, -Infinity];
  const rowHeight = () => Math.min((canvas.clientHeight - 8) / bars.length, 30);

  function draw() {
    const [width, height, scale] = [canvas.clientWidth, canvas.clientHeight, devicePixelRatio];
    [canvas.width, canvas.height] = [width * scale, height * scale];
    const pen = canvas.getContext("2d");
    pen.scale(scale, scale);
    const colours = getComputedStyle(canvas);
    const left = 1 - Math.min((performance.now() - slideStart) / SLIDE_MS, 1);
    const row = rowHeight();
    const paint = (colour, wanted, thinnest) => {
      pen.fillStyle = colours.getPropertyValue(colour);
      bars.forEach((bar, index) => {
        if (!wanted(bar, index)) return;
        const start = earlier[Math.floor((index * earlier.length) / bars.length)] ?? bar;
        const [from, to] = ["from", "to"].map((end) => (bar[end] + (start[end] - bar[end]) * left ** 3) * (width - 3));
        pen.fillRect(from, 4 + index * row, Math.max(to - from, 3), Math.max(row * 0.78, thinnest));
      });
    };
    paint(lit ? "--skipped" : "--bar", () => true, 1);
    if (lit) paint("--lit", (bar) => lit.has(bar.file.path), 3);
    paint("--text", (_, index) => index === pointed, 3);
    if (left > 0) requestAnimationFrame(draw);
  }

  function point(index) {
    if (index === pointed) return;
    pointed = index;
    onPoint(bars[index]);
    requestAnimationFrame(draw);
  }

  const canvas = el("canvas", {
    tabindex: 0, role: "img", "aria-label": "Each file's key range. The arrow keys step through the files.",
    onpointermove: (event) => point(Math.floor((event.offsetY - 4) / rowHeight())),
    onpointerleave: () => point(-1),
    onblur: () => point(-1),
    onkeydown(event) {
      const target = { ArrowDown: pointed + 1, ArrowUp: pointed - 1, Home: 0, End: bars.length - 1 }[event.key];
      if (target === undefined) return;
      event.preventDefault();
      point(Math.max(0, Math.min(target, bars.length - 1)));
    },
  });
  new ResizeObserver(draw).observe(canvas);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);

  return {
    canvas,
    show(next) {
      [earlier, bars, pointed] = [bars, next, -1];
      const slides = earlier.length > 0 && bars.length <= MOST_ANIMATED && !matchMedia("(prefers-reduced-motion)").matches;
      slideStart = slides ? performance.now() : -Infinity;
      draw();
    },
    // paths is a set of the files to light up, or null for no filter.
    light(paths) {
      lit = paths;
      draw();
    },
  };
}
