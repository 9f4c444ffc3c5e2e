// Where cells tried to go, and were turned away.

import { el, update } from "./dom.js";
import { number, sentence, when } from "./format.js";
import { call } from "./hive.js";
import { empty, heading, table } from "./parts.js";

const DAYS = 30;

export function hosts() {
  const body = el("div");
  return {
    root: [heading("Refused hosts", `Where bees were turned away in the last ${DAYS} days.`), body],
    refresh: async () => update(body, await Promise.all([call("RefusedHosts", DAYS), call("Inbox")]), draw),
  };
}

function draw([refused, items]) {
  if (!refused.length) {
    return empty(
      "hosts",
      "No host was refused",
      "A bee reaches only the hosts on its badge. To add one:",
      "ocomb bee edit mia --net docs.example.org",
    );
  }
  const decision = ({ host, bee }) => {
    const item = items.find(
      (each) => each.kind === "host" && each.bee === bee && each.title === `reach ${host}`,
    );
    return item && el("a.button", { href: `#inbox/${item.id}` }, "Decide");
  };
  return [
    table("hosts", refused, {
      Host: ({ host, why }) => [el("strong.mono", host), el("small", sentence(why))],
      Bee: ({ bee }) => el("a", { href: `#bees/${bee}` }, bee),
      Tries: ({ times }) => number(times),
      Last: ({ cycle, last }) => el("a", { href: `#cycles/${cycle}` }, when(last)),
      Waiting: decision,
    }),
    el("p.footnote", "To allow one that no longer waits: ", el("code", "ocomb bee edit BEE --net HOST")),
  ];
}
