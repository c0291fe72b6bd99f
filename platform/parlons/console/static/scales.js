// Numbers for people, axes, and choosing a stretch of one with the pointer.

import { svg } from "./dom.js";
import { dateTicks } from "./time.js";

const compact = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 4 });
export const number = (value) =>
  value && (Math.abs(value) < 1e-3 || Math.abs(value) >= 1e15) ? value.toExponential(1) : compact.format(value);

// `ticks` are pairs of a value and its label. `at` gives a value's pixel, and `value` the reverse.
export function scale(values, from, to, tickCount, isTime = false) {
  let [least, most] = [values.reduce((a, b) => Math.min(a, b)), values.reduce((a, b) => Math.max(a, b))];
  if (most - least <= Math.abs(most) * 1e-12) [least, most] = [least - (Math.abs(least) / 10 || 1), most + (Math.abs(most) / 10 || 1)];
  const power = 10 ** Math.floor(Math.log10((most - least) / tickCount));
  const step = [1, 2, 5, 10].map((factor) => factor * power).find((it) => (most - least) / it <= tickCount) ?? most - least;
  const first = Math.ceil(least / step);
  const round = Array.from({ length: Math.floor(most / step) - first + 1 }, (_, index) => (first + index) * step || 0);
  // Far into a zoom, four digits would give neighbouring ticks the same label.
  const label = Math.abs(most) / step > 1000 ? (value) => String(Number(value.toPrecision(12))) : number;
  return {
    ticks: (isTime && dateTicks(least, most, tickCount)) || round.map((value) => [value, label(value)]),
    at: (value) => from + ((value - least) / (most - least)) * (to - from),
    value: (pixel) => least + Math.min(1, Math.max(0, (pixel - from) / (to - from))) * (most - least),
  };
}

export function pixelOf(event) {
  const box = event.currentTarget.getBoundingClientRect();
  return ((event.clientX - box.left) / box.width) * event.currentTarget.viewBox.baseVal.width;
}

// A drag across the drawing calls `onChosen` with the values at its two ends.
export function brush(drawing, x, onChosen) {
  const shade = svg("rect", { class: "brush", height: "100%", width: 0 });
  let start = null;
  drawing.append(shade);
  drawing.classList.add("zoomable");
  drawing.addEventListener("pointerdown", (event) => {
    start = pixelOf(event);
    drawing.setPointerCapture(event.pointerId);
  });
  drawing.addEventListener("pointermove", (event) => {
    if (start === null) return;
    shade.setAttribute("x", Math.min(start, pixelOf(event)));
    shade.setAttribute("width", Math.abs(start - pixelOf(event)));
  });
  drawing.addEventListener("lostpointercapture", () => {
    const [left, width] = ["x", "width"].map((name) => Number(shade.getAttribute(name)));
    start = null;
    shade.setAttribute("width", 0);
    if (width > 4 && x.value(left) < x.value(left + width)) onChosen(x.value(left), x.value(left + width));
  });
}
