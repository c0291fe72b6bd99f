// What went wrong, the gravest first.

import { get } from "./api.js";
import { badge, count, empty, h, reading, section, show } from "./dom.js";
import { link } from "./place.js";
import { when } from "./time.js";

const tone = (kind) => (["refusal", "unknown", "late reply"].includes(kind) ? "warn" : "bad");
const who = ({ agents }) => agents.slice(0, 3).join(", ") + (agents.length > 3 ? " and others" : "");
const nothing = (found) => found.read === 1 && !found.groups && h("p.fine", {}, "Nothing went wrong.");

function example(problem) {
  if (problem.conversation) return { conversation: problem.conversation, message: problem.message };
  return { agent: problem.agents[0], until: Math.ceil(problem.at * 1000) / 1000, from: "end" };
}

export function problemsInBrief(found) {
  const more = found.groups - found.problems.length;
  return section(
    "What went wrong",
    nothing(found),
    found.problems.map((problem) =>
      link(
        "a.line",
        example(problem),
        h("span.meta", {}, h("span", {}, badge(tone(problem.kind), problem.kind), " ", who(problem)), `× ${count(problem.count)}`),
        h("span.says", { title: problem.what }, problem.what),
      ),
    ),
    more > 0 && link("a.more", { view: "problems" }, `and ${count(more)} more`),
    reading(found.read),
  );
}

function problemInFull(problem) {
  return h(
    "div.problem",
    {},
    h("span.times", {}, `× ${count(problem.count)}`),
    h("div", {}, h("p", {}, h("strong", {}, who(problem)), " ", problem.what), problem.traceback && h("pre.traceback", {}, problem.traceback)),
    link("a", example(problem), `latest, at ${when(problem.at)}`),
  );
}

export function problemsView() {
  const element = h("div.page");
  const draw = (found) => [
    h("h2", {}, "What went wrong"),
    nothing(found),
    found.groups > 0 && empty("The gravest first. Repeats of one problem are counted together."),
    reading(found.read),
    Object.entries(found.totals).map(([kind, total]) =>
      h(
        "section.card",
        {},
        h("header", {}, badge(tone(kind), kind), h("span.note", {}, count(total))),
        found.problems.filter((problem) => problem.kind === kind).map(problemInFull),
      ),
    ),
  ];
  async function update() {
    const found = await get("problems");
    show(element, found, draw);
    return found.read < 1;
  }
  return { element, update };
}
