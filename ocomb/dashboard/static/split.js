// A list beside the one thing that is chosen from it. At phone width they take turns.

import { el, fill, update } from "./dom.js";
import { problem, tag } from "./parts.js";

const WIDE = matchMedia("(min-width: 60rem)");

/**
 * `load()` gives the entries, and `row(entry)` an {id, title, tags, note} for each.
 * `open(id, pane, signal)` draws one, and may return a function to call at each piece of news.
 */
export function split({ name, top, load, row, open, nothing, footer }) {
  const [list, pane, blank] = [el("ul.rows"), el(".pane"), el("div")];
  const back = el("a.back", { href: `#${name}` }, "‹ Back to the list");
  const columns = el(
    ".split",
    el("nav.list", { "aria-label": name }, list, footer),
    el(".detail", back, pane),
  );
  let rows = [];
  let chosen = null;

  function draw() {
    const isBlank = !rows.length && !chosen;
    columns.hidden = isBlank;
    columns.classList.toggle("open", Boolean(chosen));
    update(blank, isBlank, () => isBlank && nothing);
    update(list, [rows, chosen?.id], () => rows.map(link));
  }

  function link({ id, title, tags, note }) {
    const attributes = { href: `#${name}/${id}`, "aria-current": id === chosen?.id && "true" };
    return el(
      "li",
      el("a", attributes, el("strong", title), el("span.meta", tags.map(tag), el("span", note))),
    );
  }

  async function select(wanted) {
    const id = wanted || (WIDE.matches && rows[0]?.id);
    if (id !== wanted) history.replaceState(null, "", id ? `#${name}/${id}` : `#${name}`);
    if (id === chosen?.id) return;
    chosen?.leaving.abort();
    const mine = (chosen = id ? { id, leaving: new AbortController() } : null);
    const article = el("article");
    fill(pane, article);
    draw();
    scrollTo(0, 0);
    try {
      if (mine) mine.refresh = await open(id, article, mine.leaving.signal);
    } catch (error) {
      fill(article, problem(error));
    }
  }

  async function refresh() {
    rows = (await load()).map(row);
    draw();
    await chosen?.refresh?.();
  }

  return { root: [top, columns, blank], refresh, select, leave: () => chosen?.leaving.abort() };
}

/** Move `by` rows along the list that is on the page. */
export function step(by) {
  const links = [...document.querySelectorAll(".rows a")];
  const next = links[links.findIndex((link) => link.ariaCurrent) + by];
  next?.focus();
  next?.click();
}
