// The agents: who is alive, and one agent's variables, actions and peers.

import { activityCard } from "./activity.js";
import { get } from "./api.js";
import { askForm } from "./ask.js";
import { condition } from "./detail.js";
import { badge, byName, count, counted, empty, h, reading, show, table } from "./dom.js";
import { historyCard } from "./history.js";
import { card, chartCards, picture } from "./metrics.js";
import { link, place, zoom } from "./place.js";
import { stamp } from "./time.js";

const MOST_LISTED = 300;
const LOG_LINES = 500;
const tone = (state) => ({ alive: "good", stopped: "plain", "not recorded": "plain", "cut off": "warn" })[state] ?? "bad";

export function agentsView() {
  const search = h("input", { type: "search", placeholder: "Find an agent", "aria-label": "Find an agent", oninput: drawList });
  const list = h("div.names");
  const holder = h("div.contents");
  const element = h("div.split.roster", {}, h("aside", {}, search, list), holder);
  let agents = [];
  let page = null;

  function drawList() {
    const found = agents.filter((agent) => agent.name.toLowerCase().includes(search.value.trim().toLowerCase()));
    found.sort((a, b) => (tone(b.state) === "bad") - (tone(a.state) === "bad") || byName(a.name, b.name));
    const item = (name, ...children) => link(`a.name${name === page.name ? ".chosen" : ""}`, { view: "agents", name }, children);
    show(list, [found.slice(0, MOST_LISTED), found.length, page.name], ([some]) => [
      item(undefined, h("span", {}, "Everyone"), h("span.note", {}, count(agents.length))),
      some.map(({ name, state }) => item(name, h("span", {}, name), badge(tone(state), state))),
      found.length > some.length && empty(`and ${count(found.length - some.length)} more`),
    ]);
  }

  async function update(run) {
    const { name } = place();
    if (!page || page.name !== name) {
      page = { name, ...(name ? agentPage(name) : everyonePage()) };
      holder.replaceChildren(page.element);
    }
    const mine = page;
    agents = await get("agents");
    drawList();
    return mine.update(run, agents);
  }

  return { element, update };
}

async function updatePairs(element, agent) {
  const traffic = await get("traffic", { agent });
  const row = ({ sender, receiver, messages, answers, mean, slowest }) => [
    link("a", { agent: [sender, receiver] }, `${sender} → ${receiver}`),
    count(messages),
    answers ? count(answers) : "",
    mean,
    slowest,
  ];
  show(element, traffic, () =>
    card(
      "Who talked to whom",
      reading(traffic.read),
      table(["Pair", "Messages#", "Answered#", "Mean wait#", "Longest wait#"], traffic.pairs.map(row)),
      traffic.count > traffic.pairs.length && empty(`The busiest of ${counted(traffic.count, "pair")}.`),
    ),
  );
  return traffic.read < 1;
}

function everyonePage() {
  const [head, pairs] = [h("div"), h("div")];
  function update(run, agents) {
    const states = {};
    for (const { state } of agents) states[state] = (states[state] ?? 0) + 1;
    show(head, states, () => [
      h("h2", {}, counted(agents.length, "agent"), Object.entries(states).map(([state, n]) => badge(tone(state), `${count(n)} ${state}`))),
      empty("Choose one to see its variables and actions."),
    ]);
    return updatePairs(pairs);
  }
  return { element: h("div.page", {}, head, pairs), update };
}

function agentPage(name) {
  const [head, form, variables, settings, actions, drawing, result, charts, log, pairs] = Array.from({ length: 10 }, () => h("div.contents"));
  const history = historyCard();
  const activity = activityCard(name);
  const element = h("div.page", {}, head, form, activity.element, h("div.grid", {}, variables, settings, actions, drawing, result, charts), history.element, log, pairs);
  const answer = h("div.answer", { role: "status" }); // it outlasts the form, which is drawn anew when the agent's offer changes

  async function update(run, agents) {
    const entry = agents.find((agent) => agent.name === name);
    const [about, lines] = await Promise.all([get("agent", { agent: name }), get("log", { agent: name, most: LOG_LINES, ...zoom() })]);
    show(head, [entry, about.doc, about.progress, about.load], () => heading(name, entry, about));
    const offered = about.actions.map((action) => ({ name: action.name, parameters: action.parameters }));
    const names = about.variables.map(([variable]) => variable);
    show(form, [run.cannot_send, offered, names], () =>
      run.cannot_send ? empty(run.cannot_send) : card(`Talk to ${name}`, askForm(name, offered, names, answer)),
    );
    activity.update(about.activity, !run.cannot_send);
    show(variables, about.variables, (all) => card("Variables", all.length ? h("dl.values", {}, all.map(variable)) : empty("None is public.")));
    show(settings, about.settings, (all) => all.length > 0 && card("Settings", h("dl.values", {}, all.map(variable))));
    show(log, lines, () => lines.length > 0 && card(["Log", h("span.note", {}, `the latest ${lines.length < LOG_LINES ? "" : `${LOG_LINES}, latest `}first`)], h("div.log", {}, lines.map(logLine))));
    show(actions, about.actions, (all) => card("Actions", all.length ? all.map(action) : empty("It offers none.")));
    show(drawing, about.picture, (it) => it && card("Picture", picture({ agent: name, ...it })));
    show(result, about.result, (it) => it && card("Result", h("pre", {}, it)));
    const isBusy = await Promise.all([history.update({ agent: name }, names), updatePairs(pairs, name)]);
    const metrics = await get("metrics", { agent: name, ...zoom() });
    show(charts, metrics.charts, chartCards);
    return isBusy.includes(true) || metrics.read < 1;
  }

  return { element, update };
}

function heading(name, entry, { doc, progress, load }) {
  const facts = [entry?.type, entry?.lives > 1 && `started ${count(entry.lives)} times`].filter(Boolean);
  return [
    h("h2", {}, name, entry && badge(tone(entry.state), entry.state), h("span.note", {}, facts.join(" · ")), link("a.more", { agent: name }, "Its messages")),
    empty(entry ? doc : "The trace has no record of its start: it is a visitor, or not a Parlons agent."),
    load && h("p.note.load", {}, `Mailbox ${count(load[0])} · outbox ${load[1].toFixed(1)} s · turn ${count(Math.round(load[2] * 1000))} ms`),
    progress?.total > 0 && h("p.progress", {}, h("progress", { value: progress.done, max: progress.total }), String(progress.note ?? "")),
  ];
}

const logLine = ({ time, level, text }) => [
  h("span.note", {}, stamp(time)),
  h("span", {}, badge({ warning: "warn", error: "bad", critical: "bad" }[level] ?? "plain", level)),
  h("code", {}, text),
];
const variable = ([name, value]) => [h("dt", {}, name), h("dd", {}, value === null ? h("span.note", {}, "not reported yet") : h("code", {}, value))];

function action({ name, doc, parameters, requires, effects, orders }) {
  const blocked = requires.some(({ holds }) => holds === false);
  const variants = (orders ?? []).filter((order) => !order.endsWith("()") && !order.includes("=..."));
  const possible = variants.length > 0 || requires.every(({ holds }) => holds);
  const state = blocked ? badge("warn", "not now") : possible && badge("good", "possible");
  return h(
    "div.action",
    {},
    h("p", {}, h("code", {}, h("b", {}, name), `(${parameters.map((it) => it.name).join(", ")})`), state),
    doc && h("p.note", {}, doc),
    h("ul", {}, requires.map(({ text, holds }) => condition(text, holds))),
    variants.length > 0 && h("p.note", {}, "Possible now: ", h("code", {}, variants.join(", "))),
    effects.length > 0 && h("p.note", {}, "Then: ", h("code", {}, effects.join(" and "))),
  );
}
