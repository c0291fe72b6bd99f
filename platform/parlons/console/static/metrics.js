// The agents' pictures and the recorded metrics.

import { get } from "./api.js";
import { chart } from "./chart.js";
import { empty, h, reading, show } from "./dom.js";
import { tagsIn } from "./filters.js";
import { go, place, zoom } from "./place.js";

// An agent's SVG is shown as an image, in which a browser runs no script and loads nothing.
export function picture({ agent, svg, text }) {
  const asText = h("pre.picture", {}, text || "The picture is not valid SVG.");
  if (!svg) return asText;
  const declared = /<svg[^>]*\sxmlns=/.test(svg) ? svg : svg.replace("<svg", '<svg xmlns="http://www.w3.org/2000/svg"');
  return h("img.picture", {
    src: `data:image/svg+xml;charset=utf-8,${encodeURIComponent(declared)}`,
    alt: `The picture of ${agent}`,
    decoding: "sync",
    onerror: (event) => event.target.replaceWith(asText),
  });
}

export const card = (title, ...children) => h("section.card", {}, h("header", {}, title), h("div.inside", {}, children));
export const chartCards = (charts) => charts.map((it) => card(it.metric, chart(it, 420, 220)));

const isNarrowed = () => Boolean(place().tag.length || zoom().since || zoom().until);

export function metricsView() {
  const [pictures, charts, notes] = [h("div.contents"), h("div.contents"), h("div")];
  const onchange = () => go({ ...place(), tag: tagsIn(tag.value) });
  const tag = h("input.more", { type: "search", placeholder: "Tag, as KEY=VALUE", "aria-label": "Tag", onchange });
  const element = h("div.page", {}, h("h2", {}, "Metrics and pictures", tag), notes, h("div.grid", {}, pictures, charts));
  async function update() {
    const [drawn, metrics] = await Promise.all([get("pictures"), get("metrics", { ...zoom(), tag: place().tag })]);
    if (document.activeElement !== tag) tag.value = place().tag.join(", ");
    show(pictures, drawn, () => drawn.map((it) => card(it.agent, picture(it))));
    show(charts, metrics.charts, chartCards);
    show(notes, [metrics.read, metrics.charts.length, drawn.length, metrics.more_metrics, isNarrowed()], () => [
      reading(metrics.read),
      metrics.more_metrics && empty("There are more metrics than these. Each agent's page shows its own."),
      !metrics.charts.length && metrics.read === 1 && empty(isNarrowed() ? "No value matches." : "No metrics yet. An agent adds to a curve with self.record(name=value)."),
      !drawn.length && !metrics.charts.length && empty("No pictures. An agent supplies one from its picture() method."),
    ]);
    return metrics.read < 1;
  }
  return { element, update };
}
