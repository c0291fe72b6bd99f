// A network, or who talks to whom, as a graph whose nodes are coloured by a variable at a chosen time.

import { get } from "./api.js";
import { counted, empty, h, reading, show, svg } from "./dom.js";
import { go, place, zoom } from "./place.js";
import { when } from "./time.js";

const MESSAGES = "*"; // no network has this name
const SIDE = 1000;
const MOST_NAMED = 80;
const MOST_FREE = 300; // the server lays a larger graph out on a grid
const MOST_HUBS = 8;

export function networkView() {
  const [controls, legend, holder, notes] = [h("div.contents"), h("div.legend"), h("div.graph"), h("div")];
  const [moment, pointed] = [h("span.note"), h("p.pointed", { role: "status" })];
  const slider = h("input", { type: "range", step: "any", "aria-label": "Time", oninput: () => go({ ...place(), at: slider.value }, { replace: true }) });
  const time = h("label", {}, "At", slider, moment);
  const element = h("div.split", {}, holder, h("aside.options", {}, controls, time, legend, notes, pointed));
  let [graph, graphFor, nodes, texts] = [null, null, [], {}];

  async function update(run) {
    const { network, colour, at = zoom().until } = place();
    if (graphFor !== `${network} ${run.version}` || graph.read < 1) {
      graph = await get("graph", { network });
      graphFor = `${network} ${run.version}`;
      show(holder, [graph.names, graph.places, graph.edges], () => (graph.names.length ? draw(graph) : empty("No agents yet.")));
    }
    const variable = graph.fields.includes(colour) ? colour : colour === MESSAGES ? "" : (graph.fields[0] ?? "");
    show(controls, [graph.networks, graph.network, graph.fields, variable], () => [
      select("Edges", "network", [...graph.networks.map((it) => [it, `the network ${it}`]), [MESSAGES, "who talks to whom"]], graph.network),
      select("Colour", "colour", [...graph.fields.map((it) => [it, it]), [MESSAGES, "population"]], variable),
    ]);
    show(notes, [graph.names.length, graph.edges.length, graph.is_cut, graph.read], () => [
      empty(`${counted(graph.names.length, "agent")}, ${graph.is_cut ? "the first " : ""}${counted(graph.edges.length, "edge")}. Point at an agent to see its neighbours.`),
      graph.names.length > MOST_FREE && empty("So many are set on a grid, with neighbours close together."),
      reading(graph.read),
    ]);
    time.hidden = !variable || !run.length;
    Object.assign(slider, { min: zoom().since ?? 0, max: zoom().until ?? run.length });
    if (document.activeElement !== slider) slider.value = at ?? run.length;
    const colours = await get("colours", { variable, until: at });
    if (colour === place().colour && at === (place().at ?? zoom().until)) paint(colours, at);
    return graph.read < 1;
  }

  function paint(colours, at) {
    const { shares, kinds, ends } = colours;
    texts = new Map(Object.entries(colours.texts));
    const shareOf = new Map(Object.entries(shares ?? {}));
    graph.names.forEach((name, index) => {
      const kind = kinds?.indexOf(texts.get(name)) ?? -1;
      nodes[index].setAttribute("class", shareOf.has(name) ? "shaded" : kind >= 0 ? `series-${kind}` : "");
      if (shareOf.has(name)) nodes[index].style.setProperty("--share", `${Math.round(shareOf.get(name) * 100)}%`);
    });
    moment.textContent = at ? when(Number(at)) : "the latest";
    show(legend, [kinds, ends], () =>
      ends ? h("p.ramp", {}, ends.map((end) => h("span", {}, end))) : kinds.map((kind, index) => h(`p.key.series-${index}`, {}, kind)),
    );
  }

  function draw({ names, places, edges }) {
    const xy = places.map((point) => point.map((share) => Math.round(share * SIDE)));
    const radius = Math.min(16, (SIDE / Math.sqrt(names.length)) * (names.length > MOST_FREE ? 0.36 : 0.13));
    const lines = (some) => some.map(([one, other]) => `M${xy[one]}L${xy[other]}`).join("");
    const heaviest = edges.reduce((most, [, , weight]) => Math.max(most, weight), 1);
    const byWidth = Map.groupBy(edges, ([, , weight]) => Math.ceil(Math.sqrt(weight / heaviest) * 3));
    const thin = Math.min(1, Math.max(0.15, Math.sqrt(150 / edges.length)));
    const degrees = names.map(() => 0);
    for (const [one, other] of edges) for (const end of [one, other]) degrees[end] += 1;
    const hubs = [...names.keys()].filter((index) => degrees[index] > (16 * edges.length) / names.length);
    const named = names.length <= MOST_NAMED ? [...names.keys()] : hubs.sort((a, b) => degrees[b] - degrees[a]).slice(0, MOST_HUBS);
    const near = svg("path", { class: "near" });
    nodes = xy.map(([cx, cy], index) => svg("circle", { cx, cy, r: radius, "data-agent": names[index] }));

    function point({ target }) {
      const index = nodes.indexOf(target);
      if (index < 0) return;
      const own = edges.filter(([one, other]) => one === index || other === index);
      near.setAttribute("d", lines(own.slice(0, 300)));
      pointed.replaceChildren(h("strong", {}, names[index]), h("code", {}, texts.get(names[index]) ?? "no value"), counted(own.length, "neighbour"));
    }

    const onclick = ({ target }) => target.dataset.agent && go({ view: "agents", name: target.dataset.agent });
    return svg(
      "svg",
      { viewBox: `-70 -30 ${SIDE + 140} ${SIDE + 75}`, role: "img", "aria-label": "The graph", onpointerover: point, onclick },
      [...byWidth].map(([width, some]) => svg("path", { d: lines(some), "stroke-width": (width * thin * 2) / (byWidth.size > 1 ? 1.5 : 3), opacity: 0.2 + 0.3 * thin })),
      nodes,
      near,
      named.map((index) => [
        names.length > MOST_NAMED && svg("circle", { class: "ring", cx: xy[index][0], cy: xy[index][1], r: radius + 3 }),
        svg("text", { x: xy[index][0], y: xy[index][1] + radius + 19 }, names[index]),
      ]),
    );
  }

  return { element, update };
}

function select(label, key, options, chosen) {
  const onchange = (event) => go({ ...place(), [key]: event.target.value });
  const option = ([value, text]) => h("option", { value, selected: value === (chosen || MESSAGES) }, text);
  return h("label", {}, label, h("select", { "aria-label": label, onchange }, options.map(option)));
}
