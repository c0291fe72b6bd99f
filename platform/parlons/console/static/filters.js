// The bar of filters above the diagram.

import { h, show } from "./dom.js";
import { FILTERS, folds, go } from "./place.js";
import { zone } from "./time.js";

export const tagsIn = (text) => text.split(",").map((tag) => tag.trim()).filter(Boolean);

export function filterBar() {
  const names = h("datalist", { id: "agent-names" });
  const input = (name, label, attributes = {}) =>
    h("input", { name, placeholder: label, "aria-label": label, autocomplete: "off", spellcheck: "false", ...attributes });
  const select = (name, label) => h("select", { name, "aria-label": label });
  const fields = {
    agent: input("agent", "Agent", { list: "agent-names", title: "One agent, or several with commas between" }),
    performative: select("performative", "Performative"),
    outcome: select("outcome", "Outcome"),
    conversation: input("conversation", "Conversation"),
    episode: input("episode", "Episode"),
    tag: input("tag", "Tag", { title: "KEY=VALUE, or several with commas between" }),
    since: input("since", "From (s)", { type: "number", step: "any", hidden: Boolean(zone()) }),
    until: input("until", "To (s)", { type: "number", step: "any", hidden: Boolean(zone()) }),
    text: input("text", "Text in the content", { type: "search", maxlength: 1000 }),
  };
  const clear = h("button", { type: "button", onclick: () => go(folds()) }, "Clear");
  const element = h("form.filters", { role: "search", onchange: apply, onsubmit: apply }, Object.values(fields), names, clear);
  element.append(h("button", { hidden: true })); // lets Enter submit
  let applied = null;

  function values() {
    const typed = Object.fromEntries(FILTERS.map((name) => [name, fields[name].value.trim()]));
    return { ...typed, agent: typed.agent.split(/[\s,]+/).filter(Boolean), tag: tagsIn(typed.tag) };
  }

  function apply(event) {
    event.preventDefault();
    if (JSON.stringify(values()) === applied) return;
    applied = JSON.stringify(values());
    go({ ...values(), ...folds() });
  }

  function offer(run, agents) {
    const options = (label, choices) => [h("option", { value: "" }, label), choices.map((it) => h("option", {}, it))];
    for (const [name, choices] of [["performative", run.performatives], ["outcome", run.outcomes]]) {
      const chosen = fields[name].value;
      show(fields[name], choices, () => options(fields[name].ariaLabel, choices));
      fields[name].value = chosen;
    }
    if (agents) show(names, agents.map((agent) => agent.name).slice(0, 1000), (all) => all.map((it) => h("option", {}, it)));
  }

  function set(chosen) {
    for (const name of FILTERS) {
      fields[name].value = [chosen[name] ?? ""].flat().join(", ");
      fields[name].classList.toggle("set", fields[name].value !== "");
    }
    clear.disabled = FILTERS.every((name) => fields[name].value === "");
    applied = JSON.stringify(values());
  }

  return { element, offer, set };
}
