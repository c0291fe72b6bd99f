// One message in full.

import { toneOf } from "./diagram.js";
import { badge, h, section } from "./dom.js";
import { link, place } from "./place.js";
import { inFull, when } from "./time.js";

export const condition = (text, holds) =>
  h(
    `li.condition.${holds ? "good" : holds === false ? "bad" : "plain"}`,
    {},
    h("code", {}, text),
    h("span", {}, holds ? "holds" : holds === false ? "does not hold" : "depends on arguments"),
  );

export function messageInFull(message) {
  const agent = (name) => link("a", { view: "agents", name }, name);
  const here = (row) => line(row, () => ({ ...place(), message: row.n }), row.n === message.n);
  const elsewhere = (row) => line(row, { message: row.n, from: Math.max(1, row.n - 5) });
  const facts = {
    Sent: inFull(message.time),
    Outcome: message.outcome && badge(message.tone, message.outcome),
    "Reply took": message.reply_took,
    Conversation: link("a", { conversation: message.conversation, message: message.n }, message.conversation),
  };
  return [
    h(`h2.${toneOf(message)}`, {}, message.performative),
    h("p.route", {}, agent(message.sender), " → ", agent(message.receiver)),
    definitions(facts),
    message.conditions.length > 0 &&
      section(
        "Failed conditions",
        h("ul", {}, message.conditions.map((it) => condition(it, false))),
        message.values.length > 0 && h("dl.values.then", {}, message.values.map(([name, value]) => [h("dt", {}, `${name} was`), h("dd", {}, h("code", {}, value))])),
      ),
    message.events.length > 0 && section("What happened", message.events.map(happening)),
    section("Caused by", message.cause.map(elsewhere), !message.cause.length && h("p.note", {}, whyNoCause(message))),
    message.content !== "null" && section("Content", h("pre.content", {}, message.content)),
    section(`Its conversation (${message.thread_length})`, message.thread.map(here)),
    message.effects.length > 0 && section("It led to", message.effects.map(elsewhere)),
    section("Envelope", definitions(message.fields)),
  ];
}

const whyNoCause = (message) =>
  message.has_cause ? "A message that is not in the trace." : `No message: ${message.sender} began this by itself.`;

function happening(event) {
  const traceback = event.traceback && h("pre.traceback", {}, String(event.traceback));
  return h("div.happening", {}, badge("bad", event.kind), " ", event.text, traceback);
}

function definitions(values) {
  const given = Object.entries(values).filter(([, value]) => value);
  return h("dl", {}, given.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]));
}

function line(row, where, isChosen) {
  return link(
    `a.line.${toneOf(row)}${isChosen ? ".chosen" : ""}`,
    where,
    h("span.meta", {}, h("span", {}, `${row.sender} → ${row.receiver}`), h("span", {}, when(row.time))),
    h("span.says", {}, h("b", {}, row.performative), " ", row.gist),
  );
}
