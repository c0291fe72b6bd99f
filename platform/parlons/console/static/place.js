// The address holds the view, its filters and the chosen message, so each view has its own URL.

import { toQuery } from "./api.js";
import { h } from "./dom.js";

export const FILTERS = ["agent", "performative", "outcome", "conversation", "episode", "tag", "since", "until", "text"];

export function place() {
  const query = new URLSearchParams(location.search);
  return { ...Object.fromEntries(query), ...Object.fromEntries(["agent", "tag", "fold", "unfold"].map((key) => [key, query.getAll(key)])) };
}

export const filters = (where = place()) => Object.fromEntries(FILTERS.map((name) => [name, where[name]]));
export const zoom = ({ since, until } = place()) => ({ since, until });
export const folds = ({ fold, unfold } = place()) => ({ fold, unfold });

// A sweep's run stays chosen, and the zoom goes along from one view to another.
function address(where) {
  const query = toQuery({ run: place().run, ...("view" in where && zoom()), ...where });
  return location.pathname + (query && `?${query}`);
}

export function go(where, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", address(where));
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
