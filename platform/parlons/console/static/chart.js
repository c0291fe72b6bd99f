// One metric's curves.

import { count, h, svg } from "./dom.js";

const MARGIN = { left: 44, right: 12, top: 8, bottom: 20 };
const compact = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 4 });
const number = (value) =>
  value && (Math.abs(value) < 1e-3 || Math.abs(value) >= 1e15) ? value.toExponential(1) : compact.format(value);

function scale(values, from, to, tickCount) {
  let [least, most] = [Math.min(...values), Math.max(...values)];
  if (most - least <= Math.abs(most) * 1e-12) [least, most] = [least - (Math.abs(least) / 10 || 1), most + (Math.abs(most) / 10 || 1)];
  const power = 10 ** Math.floor(Math.log10((most - least) / tickCount));
  const step = [1, 2, 5, 10].map((factor) => factor * power).find((it) => (most - least) / it <= tickCount) ?? most - least;
  const first = Math.ceil(least / step);
  const ticks = Array.from({ length: Math.floor(most / step) - first + 1 }, (_, index) => (first + index) * step || 0);
  return { ticks, at: (value) => from + ((value - least) / (most - least)) * (to - from) };
}

export function chart({ metric, axis, lines, more_agents }, width, height) {
  const points = lines.flatMap((line) => line.points);
  const x = scale(points.map(([at]) => at), MARGIN.left, width - MARGIN.right, width / 70);
  const y = scale(points.flatMap(([, , least, most]) => [least, most]), height - MARGIN.bottom, MARGIN.top, height / 30);
  const path = (some, column) => some.map((point) => `${x.at(point[0]).toFixed(1)},${y.at(point[column]).toFixed(1)}`).join(" ");
  const curve = (line, index) =>
    svg(
      "g",
      { class: `series-${index}` },
      line.per_point > 1 && svg("polygon", { points: `${path(line.points, 3)} ${path(line.points.toReversed(), 2)}` }),
      svg("polyline", { points: path(line.points, 1) }),
      svg("circle", { cx: x.at(line.points.at(-1)[0]), cy: y.at(line.points.at(-1)[1]), r: 3 }),
    );
  const cursor = svg("line", { class: "cursor", y1: MARGIN.top, y2: height - MARGIN.bottom, visibility: "hidden" });
  const values = lines.map((line) => h("b", {}, number(line.latest)));
  const merged = Math.max(...lines.map((line) => line.per_point));
  const restingNote = `by ${axis === "seconds" ? "time (s)" : axis}${merged > 1 ? `, means of ${count(merged)}` : ""}`;
  const note = h("span.axis", {}, restingNote);

  function point(event) {
    const box = event.currentTarget.getBoundingClientRect();
    const distance = ([at]) => Math.abs(x.at(at) - ((event.clientX - box.left) / box.width) * width);
    const nearest = (some) => some.reduce((best, it) => (distance(it) < distance(best) ? it : best));
    const [at] = nearest(points);
    lines.forEach((line, index) => (values[index].textContent = number(nearest(line.points)[1])));
    note.textContent = axis === "seconds" ? `at ${number(at)} s` : `${axis} ${count(at)}`;
    for (const [name, value] of [["x1", x.at(at)], ["x2", x.at(at)], ["visibility", "visible"]]) cursor.setAttribute(name, value);
  }

  function rest() {
    lines.forEach((line, index) => (values[index].textContent = number(line.latest)));
    note.textContent = restingNote;
    cursor.setAttribute("visibility", "hidden");
  }

  return h(
    "figure.chart",
    {},
    svg(
      "svg",
      { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": metric, onpointermove: point, onpointerleave: rest },
      y.ticks.map((tick) => [
        svg("line", { x1: MARGIN.left, x2: width - MARGIN.right, y1: y.at(tick), y2: y.at(tick) }),
        svg("text", { x: MARGIN.left - 6, y: y.at(tick) + 3.5, "text-anchor": "end" }, number(tick)),
      ]),
      x.ticks.map((tick) => svg("text", { x: x.at(tick), y: height - 4, "text-anchor": "middle" }, number(tick))),
      lines.map(curve),
      cursor,
    ),
    h(
      "figcaption",
      {},
      lines.map((line, index) => h(`span.key.series-${index}`, {}, line.agent, " ", values[index])),
      more_agents && h("span", {}, "and others: see each agent's page"),
      note,
    ),
  );
}
