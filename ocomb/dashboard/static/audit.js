// The end of the audit log, the newest entry first.

import { add, el, fill } from "./dom.js";
import { number, when } from "./format.js";
import { lines } from "./hive.js";
import { button, cycleLink, empty, heading } from "./parts.js";

const LENGTHS = [100, 500, 2000];
const LONGEST_GIST = 200;
const TELLING = {
  receipt: ["bee", "status", "harvest", "error"],
  contract: ["bee", "bright", "model"],
  mission: ["bee", "source"],
  call: ["decision", "tool", "subject"],
  seal: ["file"],
};

export function audit() {
  const [list, end] = [el(".card.entries"), el("div")];
  const filter = el("input", {
    type: "search",
    placeholder: "Filter these entries",
    "aria-label": "Filter",
    oninput: draw,
  });
  let shown = new Map();
  let length = LENGTHS[0];

  async function refresh() {
    const fresh = new Map();
    for await (const batch of lines(undefined, "AuditTail", length)) {
      for (const line of batch) fresh.set(line, shown.get(line) ?? entryView(JSON.parse(line).entry));
    }
    shown = fresh;
    draw();
  }

  function draw() {
    const wanted = filter.value.toLowerCase();
    const matching = [...shown]
      .filter(([line]) => line.toLowerCase().includes(wanted))
      .map(([, view]) => view);
    const longer = shown.size >= length && LENGTHS.find((each) => each > length);
    matching.reverse();
    if (matching.length !== list.childElementCount || matching[0] !== list.firstChild) fill(list, matching);
    list.hidden = !matching.length;
    fill(
      end,
      !matching.length &&
        empty("audit", "No entry matches", `The filter looks at the latest ${number(shown.size)} entries.`),
      longer &&
        button("more", `Show the latest ${number(longer)}`, () => {
          length = longer;
          return refresh();
        }),
      el("p.footnote", "To check the whole chain: ", el("code", "ocomb propolis verify")),
    );
  }

  return {
    root: [
      heading("Audit log", "All that happened, each entry with its signature checked.", filter),
      list,
      end,
    ],
    refresh,
  };
}

function entryView({ number: place, time, kind, cycle, fields }) {
  const summary = el(
    "summary",
    el("time", when(Date.parse(time) / 1000)),
    el("strong", kind),
    el("span.gist", gist(kind, fields)),
  );
  const details = el("details", summary);
  const unfold = () => {
    const origin = el("p.meta", el("span", `Entry ${number(place)} · ${time}`), cycle && cycleLink(cycle));
    add(details, origin, el("pre", JSON.stringify(fields, null, 2)));
  };
  details.addEventListener("toggle", unfold, { once: true });
  return details;
}

/** What an entry says, in a line. */
function gist(kind, fields) {
  const all = { ...fields.contract, ...fields };
  const words = TELLING[kind]
    ? TELLING[kind].map((name) => all[name]).filter((value) => value && value !== "none")
    : Object.entries(fields)
        .filter(([name, value]) => value !== "" && !/hash|sha256|digest/.test(name))
        .map(([name, value]) => `${name}: ${value?.constructor === Object ? JSON.stringify(value) : value}`);
  return [...new Set(words)].join(" · ").slice(0, LONGEST_GIST);
}
