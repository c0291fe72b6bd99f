// Curves. A point is x and y, then perhaps the ends of a band, and then perhaps those of a narrower one.

import { count, h, svg } from "./dom.js";
import { brush, number, pixelOf, scale } from "./scales.js";
import { when, zone } from "./time.js";
import { zoomTo } from "./zoom.js";

const MARGIN = { left: 48, right: 22, top: 8, bottom: 20 };
const asSteps = (points) => points.flatMap((point, index) => (index ? [[point[0], ...points[index - 1].slice(1)], point] : [point]));

// With `labels`, x counts through them, and each point is a dot with its interval.
export function chart({ metric, axis, lines, more, note, steps, labels, fixed }, width, height) {
  const points = lines.flatMap((line) => line.points);
  const isTime = axis === "seconds";
  const along = labels ? [-0.5, labels.length - 0.5] : points.map(([at]) => at);
  const x = scale(along, MARGIN.left, width - MARGIN.right, width / 75, isTime);
  const y = scale(points.flatMap((point) => point.slice(1)), height - MARGIN.bottom, MARGIN.top, height / 30);
  const every = labels && Math.ceil(labels.length / (width / 60));
  const ticks = labels?.map((label, index) => [index, label.length > 11 ? `${label.slice(0, 10)}…` : label]).filter(([index]) => index % every === 0);
  const path = (some, column) => some.map((point) => `${x.at(point[0]).toFixed(1)},${y.at(point[column]).toFixed(1)}`).join(" ");
  const dot = ([at, value]) => svg("circle", { cx: x.at(at), cy: y.at(value), r: 3 });

  function curve({ points: given }) {
    const some = steps ? asSteps(given) : given;
    const band = (low) => some[0].length > low && svg("polygon", { points: `${path(some, low + 1)} ${path(some.toReversed(), low)}` });
    return [band(2), band(4), svg("polyline", { points: path(some, 1) }), dot(some.at(-1))];
  }

  const withInterval = (point) => [svg("polyline", { points: `${path([point], 2)} ${path([point], 3)}` }), dot(point)];
  const cursor = svg("line", { class: "cursor", y1: MARGIN.top, y2: height - MARGIN.bottom, visibility: "hidden" });
  const values = lines.map(() => h("b"));
  const caption = h("span.axis");

  function point(event) {
    const pixel = pixelOf(event);
    const distance = ([at]) => (steps && x.at(at) > pixel ? 1e6 : 0) + Math.abs(x.at(at) - pixel);
    const nearest = (some) => some.reduce((best, it) => (distance(it) <= distance(best) ? it : best));
    const [at] = nearest(points);
    const told = ([, value, low, high]) => number(value) + (high > low ? ` (${number(low)} to ${number(high)})` : "");
    lines.forEach((line, index) => (values[index].textContent = told(nearest(line.points))));
    caption.textContent = isTime ? `at ${when(at)}` : `${axis} ${labels ? labels[Math.round(at)] : count(at)}`;
    for (const [name, value] of [["x1", x.at(at)], ["x2", x.at(at)], ["visibility", "visible"]]) cursor.setAttribute(name, value);
  }

  function rest() {
    lines.forEach((line, index) => (values[index].textContent = labels ? "" : number(line.latest ?? line.points.at(-1)[1])));
    caption.textContent = [`by ${isTime ? `time (${zone() ?? "s"})` : axis}`, note].filter(Boolean).join(", ");
    cursor.setAttribute("visibility", "hidden");
  }

  const drawing = svg(
    "svg",
    { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": metric, onpointermove: point, onpointerleave: rest },
    y.ticks.map(([tick, label]) => [
      svg("line", { x1: MARGIN.left, x2: width - MARGIN.right, y1: y.at(tick), y2: y.at(tick) }),
      svg("text", { x: MARGIN.left - 6, y: y.at(tick) + 3.5, "text-anchor": "end" }, label),
    ]),
    (ticks ?? x.ticks).map(([tick, label]) => svg("text", { x: x.at(tick), y: height - 4, "text-anchor": "middle" }, label)),
    lines.map((line, index) => svg("g", { class: `series-${index}` }, labels ? line.points.map(withInterval) : curve(line))),
    cursor,
  );
  if (isTime && !fixed) brush(drawing, x, zoomTo);
  rest();
  const keys = lines.map((line, index) => h(`span.key.series-${index}`, {}, line.name, " ", values[index]));
  return h("figure.chart", {}, drawing, h("figcaption", {}, keys, more && h("span", {}, "and others"), caption));
}
