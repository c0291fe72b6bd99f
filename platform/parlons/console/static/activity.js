// An agent's running work, with what each piece waits for, and its pending timers.

import { post } from "./api.js";
import { count, empty, h, show, table } from "./dom.js";
import { card } from "./metrics.js";
import { when } from "./time.js";

export function activityCard(agent) {
  const lists = h("div.contents");
  const outcome = h("div.note", { "aria-live": "polite" });

  async function cancel({ id, name }) {
    if (!confirm(`Cancel ${name}? What it has done so far stays done.`)) return;
    lists.after(outcome);
    outcome.textContent = `Cancelling ${name}…`;
    try {
      outcome.textContent = `${name}: ${(await post("ask", JSON.stringify({ agent, performative: "cancel", name: id }))).text}`;
    } catch (error) {
      outcome.textContent = error.message;
    }
  }

  function draw({ work, more_work, timers, more_timers, began }, canSend) {
    const moment = (time) => (time == null ? "" : when(time - began));
    const waits = (it) => (it.until == null ? it.waits_for : `${it.waits_for} until ${moment(it.until)}`);
    const button = (it) => (canSend && it.id ? h("button", { onclick: () => cancel(it) }, "Cancel") : "");
    const running = work.map((it) => [it.name, it.sender ?? "", moment(it.since), waits(it), it.where, button(it)]);
    const pending = timers.map((it) => [it.action, moment(it.at), it.key]);
    const more = (number) => number > 0 && empty(`and ${count(number)} more`);
    return [
      work.length > 0 && card("Running work", table(["Work", "Asked by", "Since", "Waits for", "At", ""], running), more(more_work)),
      timers.length > 0 && card("Pending timers", table(["Action", "Due", "Key"], pending), more(more_timers)),
    ];
  }

  const update = (activity, canSend) => show(lists, [activity, canSend], () => draw(activity, canSend));
  return { element: h("div.contents", {}, lists), update };
}
