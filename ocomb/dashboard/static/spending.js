// What the bees spent on models, by day and by bee.

import { el, update } from "./dom.js";
import { day, money, number, short } from "./format.js";
import { call } from "./hive.js";
import { empty, heading, table } from "./parts.js";

const SPANS = [7, 30, 90];
const COLOURS = 6;
const GRID_LINES = 4;
const DAYS_LABELLED = 7;

export function spending() {
  const body = el("div");
  let days = SPANS[0];
  const refresh = async () => update(body, [await call("Spending", days), days], draw);
  const choice = (span) => {
    const onchange = () => {
      days = span;
      refresh();
    };
    return el(
      "label",
      el("input", { type: "radio", name: "days", checked: span === days, onchange }),
      `${span} days`,
    );
  };
  const spans = el(".segments", { role: "radiogroup", "aria-label": "Period" }, SPANS.map(choice));
  return {
    root: [heading("Spending", "Tokens as budgets count them: a cache read is a tenth.", spans), body],
    refresh,
  };
}

const sum = (rows, key) => rows.reduce((total, row) => total + row.usage[key], 0);

function draw([rows, days]) {
  if (!rows.length)
    return empty(
      "spending",
      "Nothing spent",
      `No bee has called a model in the last ${days} days. An idle hive costs nothing.`,
    );
  const bees = [...new Set(rows.map((row) => row.bee))].sort();
  const colour = (bee) => `series-${bees.indexOf(bee) % COLOURS}`;
  const of = (bee, key) =>
    sum(
      rows.filter((row) => row.bee === bee),
      key,
    );
  const dates = lastDays(days).map((date) => ({
    date,
    rows: rows.filter((row) => row.day === isoDay(date)),
  }));
  const figure = (label, value) => el(".card.figure", el("span", label), el("strong", value));
  return [
    el(
      ".figures",
      figure("Today", short(sum(dates.at(-1).rows, "tokens"))),
      figure("Daily average", short(Math.round(sum(rows, "tokens") / days))),
      figure(`${days} days`, short(sum(rows, "tokens"))),
    ),
    el(".card.padded", chart(dates, colour)),
    table("amounts", bees, {
      Bee: (bee) => [el(`span.swatch.${colour(bee)}`), bee],
      Input: (bee) => number(of(bee, "input") + of(bee, "cache_write")),
      Output: (bee) => number(of(bee, "output")),
      "Cache reads": (bee) => number(of(bee, "cache_read")),
      Counted: (bee) => el("strong", number(of(bee, "tokens"))),
      Cost: (bee) => (of(bee, "cost") ? money(of(bee, "cost")) : "no price set"),
    }),
  ];
}

function chart(dates, colour) {
  const step = roundStep(Math.max(GRID_LINES, ...dates.map(({ rows }) => sum(rows, "tokens"))) / GRID_LINES);
  const marks = Array.from({ length: GRID_LINES + 1 }, (_, index) =>
    el("span", short(step * (GRID_LINES - index))),
  );
  const slice = ({ bee, usage }) => {
    const part = el(`.${colour(bee)}`);
    part.style.height = `${(100 * usage.tokens) / (step * GRID_LINES)}%`;
    return part;
  };
  const bar = ({ date, rows }, index) => {
    const words = `${day(date)}: ${rows.map(({ bee, usage }) => `${bee} ${number(usage.tokens)}`).join(", ") || "nothing"}`;
    const labelled = (dates.length - 1 - index) % Math.ceil(dates.length / DAYS_LABELLED) === 0;
    return el(".bar", { role: "img", title: words }, rows.map(slice), labelled && el("span", day(date)));
  };
  return el(".chart", el(".scale", { "aria-hidden": "true" }, marks), el(".bars", dates.map(bar)));
}

function roundStep(least) {
  const unit = 10 ** Math.floor(Math.log10(least));
  return unit * [1, 2, 3, 4, 5, 6, 8, 10].find((factor) => factor * unit >= least);
}

function lastDays(days) {
  const now = new Date();
  return Array.from(
    { length: days },
    (_, index) => new Date(now.getFullYear(), now.getMonth(), now.getDate() - days + 1 + index),
  );
}

function isoDay(date) {
  return [date.getFullYear(), date.getMonth() + 1, date.getDate()]
    .map((part) => String(part).padStart(2, "0"))
    .join("-");
}
