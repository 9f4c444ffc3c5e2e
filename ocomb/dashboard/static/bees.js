// The bees: how each is, what it is doing, and a place to talk to it.

import { chat } from "./chat.js";
import { el, fill, update } from "./dom.js";
import { paths, short } from "./format.js";
import { call } from "./hive.js";
import { empty, facts, heading, problem, tag } from "./parts.js";
import { split } from "./split.js";

const KEEPER = "keeper";

export function bees() {
  let all = [];

  async function open(name, pane, signal) {
    const [profile, talk] = [el("div"), chat(name, signal, name !== KEEPER)];
    const refresh = async () => {
      const bee = all.find((each) => each.name === name);
      update(profile, bee ?? null, () =>
        bee ? describe(bee) : problem({ message: `there is no bee ${name}` }),
      );
      await talk.refresh();
    };
    fill(pane, profile, talk.root);
    await refresh();
    return refresh;
  }

  return split({
    name: "bees",
    top: heading(
      "Bees",
      "Your agents. Each works in a cell (a sandbox), with only the rights on its badges.",
    ),
    load: async () => (all = (await call("Bees")).sort((a, b) => (a.name === KEEPER) - (b.name === KEEPER))),
    row: (bee) => ({ id: bee.name, title: bee.name, tags: tagsOf(bee), note: brainOf(bee) }),
    open,
    footer: el("p.footnote", "To add one: ", el("code", "ocomb bee add NAME --bright codex")),
    nothing: empty(
      "bees",
      "No bee yet",
      "Add one, then talk to it here.",
      "ocomb bee add mia --bright claude-code",
    ),
  });
}

const tagsOf = (bee) => [bee.state, ...(bee.public ? ["public"] : [])];
const brainOf = (bee) =>
  bee.name === KEEPER ? "you, in ocomb run" : [bee.bright, bee.model].filter(Boolean).join(" · ");

function describe(bee) {
  const { read, write, net, services, talk, shell } = bee.badges;
  const budget = bee.limits.tokens_per_day;
  const spent = el(
    ".spent",
    `${short(bee.tokens_today)}${budget ? ` of ${short(budget)}` : ""} tokens today`,
    budget && el("progress", { value: bee.tokens_today, max: budget, "aria-label": "Today’s budget" }),
  );
  const title = el("div", el("h2", bee.name), el("p.meta", tagsOf(bee).map(tag), el("span", brainOf(bee))));
  if (bee.fault) return [el("header.subject", title), problem({ message: bee.fault })];
  const rights = facts({
    Reads: paths(read),
    Writes: paths(write),
    Reaches: net.map((host) => (host === "*" ? "the open web" : host)).join(", ") || "no host",
    Shell: shell ? "yes" : "no",
    Services: services.join(", "),
    "Talks to": talk.join(", "),
    Schedule: bee.schedule && el("span", el("code", bee.schedule), " ", bee.mission),
  });
  return [el("header.subject", title, spent), el(".rights", rights)];
}
