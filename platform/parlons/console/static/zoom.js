// The strip below the header: when the messages were sent, and which stretch of time all views show.

import { get } from "./api.js";
import { h, show, svg } from "./dom.js";
import { go, place, zoom } from "./place.js";
import { brush, scale } from "./scales.js";
import { fromLocal, toLocal, when, zone } from "./time.js";

const HEIGHT = 38;
const FLOOR = 24;

export function zoomTo(since, until) {
  const digits = Math.min(9, Math.max(0, 3 - Math.floor(Math.log10(until - since))));
  go({ ...place(), since: Number(since.toFixed(digits)), until: Number(until.toFixed(digits)), from: null, at: null });
}

export function zoomStrip(element) {
  const [strip, ends] = [h("div.strip"), h("div.ends")];
  element.append(strip, ends);

  return async function update() {
    const activity = await get("activity", zoom());
    element.hidden = !activity.bars.length && !zoom().since && !zoom().until;
    show(ends, [zoom(), zone(), zone() && activity.low, zone() && toLocal(activity.high).slice(0, 16)], () => controls(activity));
    show(strip, [activity, strip.clientWidth], () => activity.bars.length > 0 && bars(activity, strip.clientWidth));
  };
}

function bars({ low, high, bars }, width) {
  const x = scale([low, high], 0, width, width / 90, true);
  const [wide, tallest] = [width / bars.length, Math.max(...bars)];
  const bar = (count, index) => {
    const height = Math.max(1, (count / tallest) * FLOOR);
    return count > 0 && svg("rect", { x: index * wide, width: Math.max(1, wide - 1), y: FLOOR - height, height });
  };
  const anchor = (tick) => (x.at(tick) < 30 ? "start" : x.at(tick) > width - 30 ? "end" : "middle");
  const drawing = svg(
    "svg",
    { viewBox: `0 0 ${width} ${HEIGHT}`, role: "img", "aria-label": "Messages over time" },
    svg("title", {}, `Messages from ${when(low)} to ${when(high)}. Drag to zoom.`),
    svg("line", { x2: width, y1: FLOOR, y2: FLOOR }),
    bars.map(bar),
    x.ticks.map(([tick, label]) => svg("text", { x: x.at(tick), y: HEIGHT - 2, "text-anchor": anchor(tick) }, label)),
  );
  brush(drawing, x, zoomTo);
  return drawing;
}

function controls({ low, high }) {
  const move = (ends) => go({ ...place(), ...ends, from: null, at: null });
  // Not at each change: the field reports one for every digit that is typed.
  const date = (name, label, time) => {
    const apply = ({ target: { value, defaultValue } }) => value && value !== defaultValue && move({ [name]: fromLocal(value) });
    const onkeydown = (event) => event.key === "Enter" && event.target.blur();
    return h("input", { type: "datetime-local", "aria-label": label, title: zone(), value: toLocal(time).slice(0, 16), onblur: apply, onkeydown });
  };
  const isZoomed = Boolean(zoom().since || zoom().until);
  return [
    zone() && [date("since", "From", Number(zoom().since ?? low)), date("until", "To", Number(zoom().until ?? high))],
    isZoomed ? h("button", { type: "button", onclick: () => move({ since: null, until: null }) }, "Whole run") : h("span.note", {}, "Drag to zoom"),
  ];
}
