// A sweep: its settings side by side, as means over the seeds with 95% intervals, and a way into each run.

import { get } from "./api.js";
import { chart } from "./chart.js";
import { badge, count, empty, h, show, table } from "./dom.js";
import { card } from "./metrics.js";
import { link } from "./place.js";
import { number } from "./scales.js";
import { setCalendar } from "./time.js";

const MOST_LINES = 8;
const MOST_ROWS = 300;

export function sweepView() {
  const element = h("div.page");
  async function update() {
    const found = await get("sweep");
    setCalendar(found.calendar);
    show(element, found, draw);
  }
  return { element, update };
}

function draw({ varied, cells, measures, charts, runs, finished }) {
  const curves = charts.map((it) => card(it.metric, chart({ ...it, fixed: true }, 420, 220)));
  return [
    h("h2", {}, "Results side by side", h("span.note", {}, "means over the seeds, with 95% intervals")),
    measures.length ? card("Means", sideBySide(varied, cells, measures)) : empty(finished ? "No run returned a number." : "No run has finished yet."),
    h("div.grid", {}, measures.map((rows) => card(rows[0].measure, chart(dots(varied, cells, rows), 420, 220))), curves),
    finished > 0 && card("Runs", table(["Run", "Settings", "Seed", "Outcome"], runs.map(runRow)), finished > runs.length && empty(`and ${count(finished - runs.length)} more`)),
  ];
}

function sideBySide(varied, cells, measures) {
  const key = (row) => JSON.stringify(varied.map((name) => row[name]));
  const columns = measures.map((rows) => new Map(rows.map((row) => [key(row), row])));
  const mean = (row) =>
    h("td.number", { title: row && `${row.mean}, over ${row.runs} runs` }, row && [number(row.mean), row.high > row.low && h("span.note", {}, ` ± ${number(Number((row.high - row.mean).toPrecision(2)))}`)]);
  const line = (cell) => h("tr", {}, varied.map((name) => h("td", {}, h("strong", {}, cell[name]))), columns.map((column) => mean(column.get(key(cell)))));
  const head = h("tr", {}, varied.map((name) => h("th", {}, name)), measures.map(([row]) => h("th.number", {}, row.measure)));
  return [
    h("div.sheet", {}, h("table", {}, h("thead", {}, head), h("tbody", {}, cells.slice(0, MOST_ROWS).map(line)))),
    cells.length > MOST_ROWS && empty("summary.csv has the rest."),
  ];
}

// Along the first varied setting, with a colour for each combination of the others.
function dots([first, ...others], cells, rows) {
  const labels = [...new Set(cells.map((cell) => cell[first] ?? "all"))];
  const groups = [...Map.groupBy(rows, (row) => others.map((name) => `${name} = ${row[name]}`).join(", ") || "mean")];
  const shown = groups.slice(0, MOST_LINES);
  const point = (row, index) => [labels.indexOf(row[first] ?? "all") + (index - (shown.length - 1) / 2) * 0.08, row.mean, row.low ?? row.mean, row.high ?? row.mean];
  const lines = shown.map(([name, some], index) => ({ name, points: some.map((row) => point(row, index)) }));
  return { metric: rows[0].measure, axis: first ?? "seeds", labels, lines, more: groups.length > shown.length };
}

const runRow = ({ name, title, seed, error }) => [
  link("a", { run: name, view: error ? "problems" : "metrics" }, name),
  title,
  seed,
  error ? [badge("bad", "failed"), " ", error.split("\n")[0]] : badge("good", "done"),
];
