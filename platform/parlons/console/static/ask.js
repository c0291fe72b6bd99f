// The form that sends what-order, query or request to a live agent.

import { post } from "./api.js";
import { condition } from "./detail.js";
import { badge, h } from "./dom.js";
import { link } from "./place.js";

const labelled = (text, field) => h("label", {}, h("span", {}, text), field);

export function askForm(agent, actions, variables, answer) {
  const choice = (label, names) => h("select", { "aria-label": label }, names.map((name) => h("option", {}, name)));
  const performative = choice("Send", ["what-order", ...(variables.length ? ["query"] : []), ...(actions.length ? ["request"] : [])]);
  const variable = choice("Variable", variables);
  const action = choice("Action", actions.map((it) => it.name));
  const timeout = h("input", { type: "number", value: 30, min: 0.001, max: 3600, step: "any", required: true });
  const send = h("button.primary", {}, "Send");
  const varying = h("span.contents");
  let fields = [];

  function drawFields() {
    const isRequest = performative.value === "request";
    fields = (isRequest ? actions[action.selectedIndex].parameters : []).map((parameter) => [parameter, fieldFor(parameter)]);
    varying.replaceChildren(
      ...(performative.value === "query" ? [labelled("Variable", variable)] : []),
      ...(isRequest ? [labelled("Action", action)] : []),
      ...fields.map(([parameter, field]) => labelled(parameter.name, field)),
    );
  }

  async function onsubmit(event) {
    event.preventDefault();
    send.disabled = true;
    answer.replaceChildren(h("p.note", {}, `Waiting for ${agent}…`));
    try {
      const name = { query: variable.value, request: action.value }[performative.value] ?? "";
      const envelope = JSON.stringify({ agent, performative: performative.value, name, timeout: timeout.valueAsNumber });
      const reply = await post("ask", `${envelope.slice(0, -1)},"args":${argumentsAsJson(fields)}}`);
      answer.replaceChildren(
        h("p", {}, badge(reply.tone, reply.outcome), ` in ${reply.took} · `, link("a", { agent: reply.as }, "see the messages")),
        h("pre", {}, reply.text),
        h("ul", {}, reply.conditions.map((text) => condition(text, false))),
      );
    } catch (error) {
      answer.replaceChildren(h("p.banner.bad", {}, error.message));
    }
    send.disabled = false;
  }

  performative.addEventListener("change", drawFields);
  action.addEventListener("change", () => (drawFields(), action.focus()));
  const form = h("form.ask", { onsubmit }, labelled("Message", performative), varying, labelled("Time-out (s)", timeout), send);
  return [form, answer];
}

function fieldFor({ name, choices, type, required, is_text, default: preset }) {
  const attributes = { "aria-label": name };
  if (!choices.length) return h("input", { ...attributes, placeholder: preset ?? type, required: required && !is_text });
  const options = choices.map((it) => h("option", { selected: it === preset }, it));
  return h("select", attributes, !required && preset === null && h("option", { value: "" }, "(default)"), options);
}

// What was typed goes on as it stands: JavaScript would round a large whole number.
function argumentsAsJson(fields) {
  const given = fields.filter(([parameter, field]) => field.value !== "" || parameter.required);
  const pairs = given.map(([{ name, is_text, choices, type }, field]) => {
    const value = is_text && !choices.length ? JSON.stringify(field.value) : field.value;
    try {
      JSON.parse(value);
    } catch {
      throw new Error(`${name} takes JSON (${type}), such as 0.5, true, "text" or [1, 2]. Nothing was sent.`);
    }
    return `${JSON.stringify(name)}:${value}`;
  });
  return `{${pairs.join(",")}}`;
}
