// The first view: the diagram, and beside it what went wrong or else the chosen message.

import { get } from "./api.js";
import { chart } from "./chart.js";
import { messageInFull } from "./detail.js";
import { diagram, refolded } from "./diagram.js";
import { Feed } from "./feed.js";
import { chip, count, empty, h, section, show } from "./dom.js";
import { filterBar } from "./filters.js";
import { picture } from "./metrics.js";
import { filters, folds, go, note, place, zoom } from "./place.js";
import { problemsInBrief } from "./problems.js";

export function messagesView(run) {
  const bar = filterBar();
  const sequence = diagram((row) => {
    pause();
    sequence.highlight(row); // at once, so that a quick second key steps on from here
    go({ ...place(), message: row.n });
  });
  const status = h("span.status", { role: "status" });
  const button = (label, onclick) => h("button", { type: "button", onclick }, label);
  const follow = button("Pause", () => (feed.following ? pause() : jump(undefined)));
  const folding = h("span.chips");
  const foot = h("div.foot", {}, folding, status, button("First", () => jump(1)), button("Latest", () => jump("end")), follow);
  const [problems, pictures, curves, detail] = [h("div"), h("div"), h("div"), h("div.detail")];
  const overview = h("div", {}, problems, pictures, curves);
  const aside = h("aside", {}, overview, detail);
  const element = h("div.split", {}, h("div.main", {}, bar.element, sequence.element, foot), aside);
  let feed = null;
  let fedFor = null;
  let shownMessage = null;

  const feedKey = () => JSON.stringify([filters(), place().from, folded()]);

  // If one population is large, all are folded unless the address says otherwise. One conversation, or an outcome, is shown in full.
  function folded({ fold, unfold, conversation, outcome } = place()) {
    const isCrowded = run.populations.some(({ is_crowd }) => is_crowd);
    const isFolded = ({ name }) => fold.includes(name) || (isCrowded && !unfold.includes(name));
    return conversation || outcome ? [] : run.populations.filter(isFolded).map(({ name }) => name);
  }

  function drawFolding() {
    const toggle = ({ name, size }, isOn) =>
      chip(`${name} (${count(size)})`, isOn, () => go({ ...filters(), ...refolded(name, !isOn), from: feed.following ? null : sequence.firstVisible()?.row.n }));
    const offered = run.light || place().conversation || place().outcome ? [] : run.populations.slice(0, 8);
    show(folding, [offered, folded()], ([all, on]) => all.length > 0 && [h("span.note", {}, "Fold"), all.map((it) => toggle(it, on.includes(it.name)))]);
  }

  function jump(from) {
    fedFor = null;
    go({ ...filters(), ...folds(), from });
  }

  function pause() {
    if (!feed?.following) return;
    feed.following = false;
    note({ from: sequence.firstVisible()?.row.n ?? 1 });
    fedFor = feedKey();
    drawFollow();
  }

  function drawFollow() {
    follow.hidden = run.ended;
    follow.textContent = feed.following ? "Pause" : "Follow";
    follow.classList.toggle("primary", !feed.following);
  }

  function startFeed() {
    const { from, message, conversation } = place();
    const following = !run.ended && (from === "end" || !(from || message));
    const near = conversation ? 1 : Math.max(1, message - 5);
    if (feed) feed.closed = true;
    const start = following || from === "end" ? null : Math.floor(Number(from)) || near || 1;
    feed = new Feed(sequence, { ...filters(), fold: folded() }, start, (text) => (status.textContent = run.light ? "This trace keeps no messages." : text));
    feed.following = following;
    fedFor = feedKey();
    bar.set(filters());
    status.textContent = "Searching…";
  }

  async function updateAside(n) {
    overview.hidden = Boolean(n);
    detail.hidden = !n;
    if (n) {
      const message = await get("message", { n }).catch((error) => ({ error: error.message }));
      if (n !== Number(place().message)) return false;
      const close = () => go({ ...place(), message: undefined });
      show(detail, message, () => [
        h("button.close", { type: "button", "aria-label": "Close", onclick: close }, "×"),
        message.error ? empty(message.error) : messageInFull(message),
      ]);
      sequence.highlight(message);
      return false;
    }
    const [wrong, drawn, metrics, agents] = await Promise.all([
      get("problems", { most: 4 }),
      get("pictures", { most: 1 }),
      get("metrics", { most: 2, ...zoom() }),
      get("agents"),
    ]);
    show(problems, wrong, problemsInBrief);
    show(pictures, drawn, () => drawn.map((it) => section(it.agent, picture(it))));
    show(curves, metrics.charts, (charts) => charts.map((it) => section(it.metric, chart(it, 330, 130))));
    bar.offer(run, agents);
    return wrong.read < 1 || metrics.read < 1;
  }

  async function update(latest) {
    run = latest;
    bar.offer(run);
    if (feedKey() !== fedFor) startFeed();
    const n = Number(place().message) || null;
    const mine = feed;
    drawFollow();
    drawFolding();
    sequence.highlight({ n });
    const rows = mine.update(run.light ? 0 : run.messages).catch((error) => {
      if (!mine.closed && !mine.pages.length) sequence.setRows([]);
      status.textContent = "";
      throw error;
    });
    // On a large trace the overview takes work, which should not hold up the first rows.
    const headStart = Promise.race([rows.catch(() => {}), new Promise((done) => setTimeout(done, n ? 0 : 300))]);
    const [, busy] = await Promise.all([rows, headStart.then(() => updateAside(n))]);
    if (n !== shownMessage) {
      shownMessage = n;
      aside.scrollTop = 0;
      sequence.nodeOf(n)?.scrollIntoView({ block: "nearest" });
    }
    return busy;
  }

  const box = sequence.scroller;
  box.addEventListener("scroll", () => {
    if (box.scrollHeight - box.scrollTop - box.clientHeight > 60) pause();
    feed?.inTurn(() => feed.fill()).catch((error) => (status.textContent = error.message));
  });
  new ResizeObserver(() => feed?.following && box.scrollTo(0, box.scrollHeight)).observe(box);
  box.addEventListener("pointerdown", pause); // or the arrow would move away under the click
  return { element, update };
}
