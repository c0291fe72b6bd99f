// Draws rows as a sequence diagram: one lane for each agent, one arrow for each message.

import { badge, byName, count, h } from "./dom.js";
import { filters, folds, link } from "./place.js";
import { inFull, stamp, zone } from "./time.js";

const NAMED_LANE_PX = 96;
const THIN_LANE_PX = 17;
const UNHEARD = ["lost", "undeliverable"];
const TONES = { impossible: "warn", refuse: "warn", unknown: "warn", failure: "bad", "not-understood": "bad" };

export const toneOf = (row) => TONES[row.performative] ?? (row.is_reply ? "reply" : "ask");
const agentsOf = (row) => row.lanes;
const isFolded = (lane) => lane.endsWith("*");
const nameOf = (lane) => (isFolded(lane) ? lane.slice(0, -1) : lane);

export function diagram(onChoose) {
  const heads = h("div.lanes");
  const lines = h("div.lanes");
  const list = h("div.rows");
  const body = h("div.body", {}, h("div.lifelines", {}, lines), list);
  const scroller = h("div.scroller", { tabindex: 0, "aria-label": "Sequence diagram" }, body);
  const head = h("div.heads", {}, h("span.time", {}, zone() ?? "seconds"), heads, h("span.ending", {}, "outcome"));
  const element = h(zone() ? "div.diagram.dated" : "div.diagram", {}, head, scroller);
  const order = new Map(); // a few lanes keep the order in which their agents first appeared
  let drawn = new Map();
  let lanesDrawn = "";
  let chosen = {};

  function setRows(rows) {
    const anchor = firstVisible();
    const offset = anchor && anchor.node.offsetTop - scroller.scrollTop;
    const before = drawn;
    drawn = new Map();
    for (const row of rows) {
      const json = JSON.stringify(row);
      const old = before.get(row.key);
      drawn.set(row.key, old?.json === json ? old : { row, json, node: drawRow(row, onChoose) });
      for (const name of agentsOf(row)) if (!order.has(name)) order.set(name, order.size);
    }
    // Rows that stay are not moved, which would take the focus from them.
    for (const [key, old] of before) if (drawn.get(key) !== old) old.node.remove();
    let next = list.firstChild;
    for (const { node } of drawn.values()) {
      if (node === next) next = next.nextSibling;
      else list.insertBefore(node, next);
    }
    const kept = anchor && drawn.get(anchor.row.key);
    if (kept) scroller.scrollTop = kept.node.offsetTop - offset;
    highlight(chosen);
    layOut();
  }

  function visible() {
    const height = list.firstChild?.offsetHeight || 1;
    const top = Math.max(0, Math.floor(scroller.scrollTop / height));
    return [...drawn.values()].slice(top, top + Math.ceil(scroller.clientHeight / height) + 1);
  }

  const firstVisible = () => visible().find(({ row }) => row.n);

  // When the agents do not fit, only those of the rows in sight get a lane.
  function layOut() {
    const namesIn = (entries) => [...new Set(entries.flatMap(({ row }) => agentsOf(row)))];
    const all = [...drawn.values()];
    const everyone = namesIn(all);
    const crowded = element.classList.toggle("crowded", everyone.length * NAMED_LANE_PX > lines.clientWidth);
    const entries = everyone.length * THIN_LANE_PX > lines.clientWidth ? visible() : all;
    const names = namesIn(entries).sort(crowded ? byName : (a, b) => order.get(a) - order.get(b));
    const margin = Math.min(0.5 / names.length, 0.14);
    const step = (1 - 2 * margin) / (names.length - 1);
    const x = new Map(names.map((name, index) => [name, names.length > 1 ? margin + index * step : 0.5]));
    if (JSON.stringify(names) !== lanesDrawn) {
      lanesDrawn = JSON.stringify(names);
      heads.style.setProperty("--room", Math.min(step, 2 * margin));
      heads.replaceChildren(...names.map((name) => laneHead(name, x.get(name))));
      lines.replaceChildren(...names.map((name) => h("i", { "--x": x.get(name) })));
    }
    for (const { row, node } of entries) {
      const [from, to = from] = agentsOf(row).map((name) => x.get(name));
      node.style.setProperty("--left", Math.min(from, to));
      node.style.setProperty("--right", Math.max(from, to));
      node.classList.toggle("leftward", to < from);
    }
  }

  function highlight(message) {
    chosen = message;
    const conversation = drawn.get(`m${message.n}`)?.row.conversation ?? message.conversation;
    for (const { row, node } of drawn.values()) {
      node.classList.toggle("chosen", Boolean(row.n) && row.n === message.n);
      node.classList.toggle("related", Boolean(row.n) && row.conversation === conversation);
    }
  }

  scroller.addEventListener("scroll", layOut);
  scroller.addEventListener("keydown", (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    const messages = [...drawn.values()].filter(({ row }) => row.n);
    const next = step && chosen.n && messages[messages.findIndex(({ row }) => row.n === chosen.n) + step];
    if (!next) return;
    event.preventDefault();
    next.node.focus();
    onChoose(next.row);
  });
  new ResizeObserver(layOut).observe(scroller);
  return { element, scroller, setRows, highlight, firstVisible, nodeOf: (n) => drawn.get(`m${n}`)?.node };
}

export function refolded(population, isFolded) {
  const [fold, unfold] = [folds().fold, folds().unfold].map((names) => names.filter((name) => name !== population));
  (isFolded ? fold : unfold).push(population);
  return { fold, unfold };
}

function laneHead(name, x) {
  const unfolded = () => ({ ...filters(), ...refolded(nameOf(name), false) });
  const head = isFolded(name) ? link("a.lane.folded", unfolded, nameOf(name)) : link("a.lane", () => ({ ...filters(), ...folds(), agent: name }), name);
  head.title = isFolded(name) ? "Give each of these agents a lane" : `Only the messages of ${name}`;
  head.style.setProperty("--x", x);
  return head;
}

function drawRow(row, onChoose) {
  const time = h("span.time", { title: inFull(row.time) }, stamp(row.time));
  if (row.notice) {
    return h("div.row.notice", {}, time, h("span.track", {}, h("span.words", {}, badge(row.tone, row.notice))));
  }
  const arrow = h("span.arrow");
  arrow.classList.toggle("dashed", row.is_reply);
  arrow.classList.toggle("loop", row.lanes[0] === row.lanes[1]);
  arrow.classList.toggle("unheard", row.marks.some((mark) => UNHEARD.includes(mark)));
  arrow.classList.toggle("bundle", row.count > 1);
  const route = (row.count ? row.lanes.map(nameOf) : [row.sender, row.receiver]).join(" → ");
  const label = h(
    "span.label",
    {},
    h(!row.count && row.lanes.some(isFolded) ? "span.route.needed" : "span.route", {}, route),
    row.count && badge("plain", `${count(row.count)} ×`),
    h("b", {}, row.performative),
    row.count && row.gist && h("span.note", {}, "such as"),
    h("span.gist", {}, row.gist),
    row.marks.map((mark) => badge("bad", mark)),
  );
  return h(
    `button.row.${toneOf(row)}`,
    { type: "button", title: `${route}: ${row.performative} ${row.gist}`, onclick: () => onChoose(row) },
    time,
    h("span.track", {}, h("span.words", {}, label), arrow),
    h("span.ending", {}, row.ending && badge(row.tone, row.ending)),
  );
}
