// Polls the run, and keeps the view that the address names up to date.
// A view has an `element`, and `update(run)`, which returns true while it has more to read.

import { agentsView } from "./agents.js";
import { get, linkWithToken, takeToken } from "./api.js";
import { badge, count, counted, empty, h, show } from "./dom.js";
import { messagesView } from "./messages.js";
import { metricsView } from "./metrics.js";
import { networkView } from "./network.js";
import { link, place } from "./place.js";
import { populationsView } from "./populations.js";
import { problemsView } from "./problems.js";
import { sweepView } from "./sweep.js";
import { setCalendar } from "./time.js";
import { zoomStrip } from "./zoom.js";

const VIEWS = {
  messages: messagesView,
  problems: problemsView,
  agents: agentsView,
  populations: populationsView,
  network: networkView,
  metrics: metricsView,
};
const POLL_MS = 500;
const $ = (id) => document.getElementById(id);

const updateZoom = zoomStrip($("zoom"));
let current = null;
let turn = 0;
let moves = 0;
let timer = null;

async function refresh() {
  const mine = ++turn;
  clearTimeout(timer);
  let busy = false;
  try {
    const run = await get("run");
    if (mine !== turn) return;
    drawHeader(run);
    busy = await updateView(run);
    if (mine === turn) $("trouble").hidden = true;
  } catch (error) {
    if (mine !== turn) return;
    $("trouble").textContent = error.message;
    $("trouble").hidden = false;
  }
  if (mine === turn && !document.hidden) timer = setTimeout(refresh, busy ? 30 : POLL_MS);
}

async function updateView(run) {
  if (run.waiting) {
    current = null;
    $("zoom").hidden = true;
    $("view").replaceChildren(h("div.page", {}, h("h2", {}, "Waiting for a run"), empty(run.waiting)));
    return false;
  }
  const name = run.is_sweep ? "sweep" : viewName();
  if (!run.is_sweep) setCalendar(run.calendar);
  if (current?.name !== name || current.id !== run.id) {
    current = { name, id: run.id, view: (VIEWS[name] ?? sweepView)(run), seen: null };
    $("view").replaceChildren(current.view.element);
  }
  const mine = current;
  const state = `${run.version} ${moves}`;
  if (state === mine.seen && !mine.busy) return false;
  mine.seen = null;
  const hasZoom = name !== "sweep" && name !== "problems";
  if (!hasZoom) $("zoom").hidden = true;
  [mine.busy] = await Promise.all([mine.view.update(run), hasZoom && updateZoom()]);
  mine.seen = state;
  return mine.busy;
}

const viewName = () => (Object.hasOwn(VIEWS, place().view) ? place().view : "messages");

function drawHeader(run) {
  const tab = (label, where, isChosen) => Object.assign(link("a", where, label), { ariaCurrent: isChosen ? "page" : null });
  show($("tabs"), [viewName(), run.is_sweep, place().run], ([chosen]) => [
    (run.is_sweep || place().run) && tab("Sweep", { run: null }, run.is_sweep),
    !run.is_sweep && Object.keys(VIEWS).map((name) => tab(name[0].toUpperCase() + name.slice(1), { view: name === "messages" ? null : name }, name === chosen)),
  ]);
  $("dropped").textContent = run.missing ?? "";
  $("dropped").hidden = !run.missing;
  if (run.waiting) return;
  const title = run.scenario ?? run.name;
  const facts = run.is_sweep ? [`${count(run.done)} of ${counted(run.runs, "run")}`] : [
    place().run,
    run.system ? "on a broker" : "simulation",
    run.seed != null && `seed ${run.seed}`,
    counted(run.messages, "message"),
    run.state === "live" && run.quiet_for > 120 && `no record for ${count(Math.floor(run.quiet_for / 60))} min`,
  ];
  document.title = `${title} · Parlons`;
  show($("run"), [title, facts, run.state], () => [
    h("strong", { title: run.name }, title),
    h("span.facts", {}, facts.filter(Boolean).join(" · ")),
    run.state && badge({ live: "good.live", ended: "plain" }[run.state] ?? "bad", run.state),
  ]);
}

$("copy").addEventListener("click", async () => {
  try {
    await navigator.clipboard.writeText(linkWithToken());
    $("copy").textContent = "Copied";
    setTimeout(() => ($("copy").textContent = "Copy link"), 1500);
  } catch {
    prompt("The link to this view", linkWithToken()); // there is no clipboard over plain HTTP
  }
});
addEventListener("popstate", () => {
  takeToken();
  moves += 1;
  refresh();
});
addEventListener("resize", () => (moves += 1));
document.addEventListener("visibilitychange", refresh);
takeToken();
refresh();
