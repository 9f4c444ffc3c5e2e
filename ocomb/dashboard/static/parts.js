// The pieces that views are made of.

import { el } from "./dom.js";
import { sentence } from "./format.js";
import { icon } from "./icons.js";

const TONES = {
  good: ["done", "landed", "awake", "allow", "added"],
  warn: [
    "held",
    "locked",
    "paused",
    "ask",
    "skipped",
    "missed",
    "interrupted",
    "public",
    "tainted",
    "not shown",
  ],
  bad: ["failed", "grounded", "deny", "deleted"],
  busy: ["flying"],
};

export function tag(word) {
  return el(`span.tag.${Object.keys(TONES).find((tone) => TONES[tone].includes(word)) ?? ""}`, word);
}

export function heading(title, explanation, ...tools) {
  return el("header.heading", el("div", el("h1", title), el("p", explanation)), tools);
}

export function empty(drawing, title, explanation, command) {
  return el(
    ".empty",
    el(".emblem", icon(drawing)),
    el("h2", title),
    el("p", explanation),
    command && el("code", command),
  );
}

export function problem(error) {
  return el(".notice.bad", { role: "alert" }, sentence(error.message), error.hint && el("small", error.hint));
}

/** It does its work once at a time. The second half of a double click may be meant for a button now gone. */
export function button(kind, label, work) {
  const onclick = async ({ currentTarget: self, detail: clicks }) => {
    if (clicks > 1 || self.ariaBusy) return;
    self.ariaBusy = "true";
    try {
      await work();
    } finally {
      self.ariaBusy = null;
    }
  };
  return el(`button.${kind}`, { type: "button", onclick }, label);
}

/** Labelled values. An empty one is left out. */
export function facts(pairs) {
  const known = Object.entries(pairs).filter(([, value]) => value && value.length !== 0);
  const listed = (value) => (Array.isArray(value) ? value.map((each) => el("div", each)) : value);
  return el(
    "dl.facts",
    known.map(([name, value]) => [el("dt", name), el("dd", listed(value))]),
  );
}

/** `columns` maps each heading to the function that gives its cells. */
export function table(kind, rows, columns) {
  const entries = Object.entries(columns);
  const cells = (row) => entries.map(([name, cell]) => el("td", { "data-label": name }, cell(row)));
  return el(
    `.card.${kind}`,
    el(
      "table",
      el(
        "thead",
        el(
          "tr",
          entries.map(([name]) => el("th", { scope: "col" }, name)),
        ),
      ),
      el(
        "tbody",
        rows.map((row) => el("tr", cells(row))),
      ),
    ),
  );
}

export function cycleLink(id) {
  return el("a.mono", { href: `#cycles/${id}` }, id);
}
