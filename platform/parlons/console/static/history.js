// A card with one public variable through time: an agent's, or a population's.

import { get } from "./api.js";
import { chart } from "./chart.js";
import { choices, empty, h, reading, show, table } from "./dom.js";
import { card } from "./metrics.js";
import { go, place, zoom } from "./place.js";
import { stamp, zone } from "./time.js";

export function historyCard() {
  const [picker, drawing, changes] = [h("div.chips"), h("div"), h("div.changes")];
  const element = card(["History", picker], h("div.history", {}, drawing, changes));

  // `whose` is {agent} or {population}. It returns true while there is more to read.
  async function update(whose, variables) {
    const variable = variables.includes(place().variable) ? place().variable : variables[0];
    element.hidden = !variable;
    if (!variable) return false;
    show(picker, [variables, variable], () => choices(variables, variable, (it) => go({ ...place(), variable: it })));
    const found = await get("history", { ...whose, ...zoom(), variable });
    changes.hidden = !found.changes.length;
    drawing.hidden = !found.chart && !changes.hidden;
    const rows = found.changes.map(([time, value]) => [stamp(time), h("code", {}, value)]);
    show(changes, found.changes, () => table([zone() ?? "Seconds", "Became"], rows));
    show(drawing, [found.chart, found.read, drawing.clientWidth], () => [
      found.chart ? chart(found.chart, drawing.clientWidth || 600, 200) : empty("The trace has no change of it in this time."),
      reading(found.read),
    ]);
    return found.read < 1;
  }

  return { element, update };
}
