// A population: one variable's mean and spread through time, and a sortable table of all its agents.

import { get } from "./api.js";
import { choices, count, counted, empty, h, show } from "./dom.js";
import { historyCard } from "./history.js";
import { card } from "./metrics.js";
import { go, link, place, zoom } from "./place.js";
import { when } from "./time.js";

const PAGE = 100;
const EVERYONE = "all agents";

export function populationsView() {
  const [head, summary, holder] = [h("div"), h("span.note"), h("div")];
  const history = historyCard();
  const oninput = () => go({ ...place(), find: search.value.trim(), most: null }, { replace: true });
  const search = h("input", { type: "search", placeholder: "Find an agent", "aria-label": "Find an agent", value: place().find, oninput });
  const element = h("div.page", {}, head, history.element, card(["Agents", summary, search], holder));

  async function update(run) {
    const { sort, find, most = PAGE } = place();
    const names = [...run.populations.toSorted((a, b) => b.size - a.size).map((it) => it.name), EVERYONE];
    const chosen = names.includes(place().population) ? place().population : names[0];
    const population = chosen === EVERYONE ? "" : chosen;
    const choose = (name) => go({ view: "populations", population: name });
    show(head, [names, chosen], () => h("h2", {}, "Population", h("span.chips", {}, choices(names, chosen, choose))));
    const found = await get("population", { population, sort, find, most, ...zoom() });
    if (sort !== place().sort || find !== place().find) return false; // a later call is under way
    summary.textContent = `${counted(found.count, "agent")}, ${zoom().until ? `at ${when(Number(zoom().until))}` : "latest values"}`;
    show(holder, [found, sort], () => [
      found.rows.length ? sheet(found, sort ?? "") : empty("No agent matches."),
      found.count > found.rows.length &&
        h("button.rest", { type: "button", onclick: () => go({ ...place(), most: found.rows.length + 4 * PAGE }) }, `Show more of the other ${count(found.count - found.rows.length)}`),
    ]);
    return history.update({ population }, found.columns.filter((it) => !it.is_setting).map((it) => it.name));
  }

  return { element, update };
}

function sheet({ columns, rows }, sort) {
  const kind = (column) => [column.mean !== null && "number", column.is_setting && "setting"].filter(Boolean).join(" ");
  function heading(name, label, column) {
    const order = sort === name ? "ascending" : sort === `-${name}` ? "descending" : null;
    const sorted = () => ({ ...place(), sort: order === "descending" || (!order && !name) ? name : `-${name}` });
    return h("th", { class: column && kind(column), "aria-sort": order, title: column?.is_setting && "A setting" }, link("a", sorted, label));
  }
  const cell = (value, index) => h("td", { class: kind(columns[index]), title: value?.[1] }, value?.[0]);
  const row = ([name, ...values]) => h("tr", {}, h("td", {}, link("a", { view: "agents", name }, name)), values.map(cell));
  const means = h("tr.means", {}, h("td", {}, "mean"), columns.map((it, index) => cell([it.mean], index)));
  const head = h("tr", {}, heading("", "agent"), columns.map((it) => heading(it.name, it.name, it)));
  return h("div.sheet", {}, h("table", {}, h("thead", {}, head, means), h("tbody", {}, rows.map(row))));
}
