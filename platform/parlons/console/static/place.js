// The address holds the view, its filters and the chosen message, so each view has its own URL.

import { toQuery } from "./api.js";
import { h } from "./dom.js";

export const FILTERS = ["agent", "performative", "outcome", "conversation", "episode", "since", "until", "text"];

export function place() {
  const query = new URLSearchParams(location.search);
  return { ...Object.fromEntries(query), agent: query.getAll("agent") };
}

export const filters = (where = place()) => Object.fromEntries(FILTERS.map((name) => [name, where[name]]));
const address = (where) => location.pathname + (toQuery(where) && `?${toQuery(where)}`);

export function go(where) {
  history.pushState(null, "", address(where));
  dispatchEvent(new PopStateEvent("popstate"));
}

// Changes the address without a step in the history, and without telling the view.
export const note = (changes) => history.replaceState(null, "", address({ ...place(), ...changes }));

// `where` may be a function, for a link that keeps what the address holds when it is clicked.
export function link(selector, where, ...children) {
  const target = () => (typeof where === "function" ? where() : where);
  const onclick = (event) => {
    event.currentTarget.href = address(target());
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    go(target());
  };
  return h(selector, { href: address(target()), onclick }, children);
}
