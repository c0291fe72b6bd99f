// Builds elements. Strings only ever become text nodes or attribute values, never markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(children));
  return element;
}

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

// h("p.note.warn", {title: "..."}, "text", child)
export function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElement(tag), { class: classes.join(" ") || null, ...attributes }, children);
}

export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

const shown = new WeakMap();

// Redraws only when the data changed, so that a selection, the focus and a click survive the polling.
export function show(element, data, draw) {
  const fingerprint = JSON.stringify(data);
  if (shown.has(element) && shown.get(element) === fingerprint) return;
  if (element.querySelector(".brush:not([width='0'])")) return; // a drag is under way
  shown.set(element, fingerprint);
  element.replaceChildren(...present([draw(data)]));
}

export const count = (number) => number.toLocaleString("en-US");
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const byName = new Intl.Collator("en", { numeric: true }).compare;
export const badge = (tone, text) => h(`span.badge.${tone}`, { title: text }, text);
export const section = (title, ...children) => h("section", {}, h("h3", {}, title), children);
export const empty = (text) => h("p.empty", {}, text);
export const reading = (share) => share < 1 && h("p.note", {}, `Still counting: ${Math.floor(share * 100)}% read.`);

export const chip = (label, isOn, onclick) => h("button.chip", { type: "button", "aria-pressed": String(isOn), onclick }, label);
export const choices = (names, chosen, onChoose) => names.map((name) => chip(name, name === chosen, () => onChoose(name)));

export function table(headings, rows) {
  const cells = (tag, row) => row.map((cell, index) => h(tag, { class: headings[index].endsWith("#") && "number" }, cell));
  const head = h("tr", {}, cells("th", headings.map((heading) => heading.replace("#", ""))));
  return h("table", {}, h("thead", {}, head), h("tbody", {}, rows.map((row) => h("tr", {}, cells("td", row)))));
}
