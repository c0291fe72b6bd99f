// Fetches the rows around the part of the diagram in sight, or the latest ones while it follows.

import { get } from "./api.js";
import { count } from "./dom.js";

const MOST_ROWS = 800;
const KEPT_WHILE_FOLLOWING = 100;
const UNSETTLED = 200_000; // among this many of the latest messages, a filter by outcome looks again
const NEAR_PX = 400;

export class Feed {
  // `from` is the number of the first message to show, or null to begin at the end.
  constructor(diagram, filters, from, onStatus) {
    Object.assign(this, { diagram, filters, from, onStatus, pages: [], following: false, closed: false });
    this.queue = Promise.resolve();
  }

  // One call at a time: each starts from the pages that the one before left.
  inTurn(work) {
    const done = this.queue.then(() => this.closed || work());
    this.queue = done.catch(() => {});
    return done;
  }

  async fetch(range) {
    const page = await get("messages", { ...this.filters, ...range });
    Object.assign(this, { first: page.first, last: page.last });
    return page;
  }

  update(last) {
    return this.inTurn(async () => {
      if (!this.pages.length) await this.begin();
      else if (this.following) await this.catchUp();
      this.last = Math.max(this.last, last);
      await this.fill();
    });
  }

  async begin() {
    const atEnd = this.from === null || this.following;
    this.pages = [await this.fetch(atEnd ? { backward: true } : { after: Math.max(0, this.from - 1) })];
    if (this.closed) return;
    if (!this.following) this.diagram.setRows([]);
    this.draw(atEnd);
  }

  // Messages already shown are asked for again: their outcomes change, and an earlier one may arrive later.
  async catchUp() {
    if (this.filters.fold.length) return this.begin(); // the last arrows stand for more messages than they did
    const after = Math.max(0, this.pages.at(-1).high - (this.filters.outcome ? UNSETTLED : 0));
    const keep = this.rows().flatMap((row) => (row.n <= after ? row.n : [])).slice(-KEPT_WHILE_FOLLOWING);
    const page = await this.fetch({ backward: true, after, keep });
    if (!this.following) return;
    const nothingLeft = page.low <= after + 1 && page.rows.filter((row) => row.n).length < KEPT_WHILE_FOLLOWING;
    if (nothingLeft) {
      const earlier = this.rows().filter((row) => row.notice && row.time < (page.rows[0]?.time ?? Infinity));
      page.rows.unshift(...earlier.slice(-KEPT_WHILE_FOLLOWING));
      page.low = Math.min(page.low, this.pages[0].low);
    }
    this.pages = [page];
    this.draw(true);
  }

  async fill() {
    const box = this.diagram.scroller;
    while (!this.closed && this.pages.length && box.isConnected) {
      const [low, high] = [this.pages[0].low, this.pages.at(-1).high];
      const later = !this.following && high < this.last && box.scrollHeight - box.scrollTop - box.clientHeight < NEAR_PX;
      if (!later && !(low > this.first && box.scrollTop < NEAR_PX)) break;
      const searched = `${count(high - low + 1)} of ${count(this.last - this.first + 1)}`;
      this.onStatus(this.rows().length < 20 && !this.filters.since ? `Searching… ${searched} messages read.` : "");
      const page = await this.fetch(later ? { after: high } : { backward: true, before: low });
      this.pages[later ? "push" : "unshift"](page);
      while (this.pages.length > 2 && this.rows().length > MOST_ROWS) this.pages[later ? "shift" : "pop"]();
      this.draw(this.following);
    }
    if (!this.closed) this.onStatus(this.rows().length ? "" : this.last ? "No message matches." : "No messages yet.");
  }

  rows() {
    return [...new Map(this.pages.flatMap((page) => page.rows).map((row) => [row.key, row])).values()];
  }

  draw(toEnd) {
    if (this.closed) return;
    this.diagram.setRows(this.rows());
    if (toEnd) this.diagram.scroller.scrollTop = this.diagram.scroller.scrollHeight;
  }
}
