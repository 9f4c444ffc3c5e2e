// Sign in, draw the frame, and keep the chosen view up to date.
//
// A view is a function that returns {root, refresh, select?, leave?}. It is refreshed when the queen
// announces anything, and never on a timer.

import { audit } from "./audit.js";
import { bees } from "./bees.js";
import { cycles } from "./cycles.js";
import { complain } from "./dialogs.js";
import { el, fill, update } from "./dom.js";
import { sentence } from "./format.js";
import { call, listen, signIn } from "./hive.js";
import { hosts } from "./hosts.js";
import { icon } from "./icons.js";
import { inbox } from "./inbox.js";
import { button, empty, problem, tag } from "./parts.js";
import { settings } from "./settings.js";
import { spending } from "./spending.js";
import { step } from "./split.js";

const VIEWS = new Map(Object.entries({ inbox, bees, cycles, hosts, spending, audit, settings }));
const TICKET = "#ticket=";
const BREATH_MS = 250;

const app = document.getElementById("app");
const [sidebar, warnings, trouble, stage] = [el("aside"), el(".warnings"), el("div"), el(".stage")];
const main = el("main", { tabindex: -1 }, warnings, trouble, stage);
let current = { name: "" };
let [stale, drawing, listening] = [false, false, false];

/** However fast news comes, one drawing is under way at a time, and one more follows it. */
async function redraw(pause = 0) {
  stale = true;
  if (drawing) return;
  drawing = true;
  while (stale && listening) {
    await new Promise((resolve) => setTimeout(resolve, pause));
    stale = false;
    await draw().then(
      () => fill(trouble),
      (error) => fill(trouble, problem(error)),
    );
  }
  drawing = false;
}

function place() {
  const [name, id = ""] = location.hash.slice(1).split("/");
  return VIEWS.has(name) ? [name, id] : ["inbox", ""];
}

async function draw() {
  const [name] = place();
  const arriving = name !== current.name;
  if (arriving) {
    current.leave?.();
    scrollTo(0, 0);
    current = { name, ...VIEWS.get(name)() };
  }
  try {
    await Promise.all([drawFrame(), current.refresh()]);
  } finally {
    if (arriving) fill(stage, current.root);
  }
  if (place()[0] === name) await current.select?.(place()[1]);
}

async function drawFrame() {
  const status = await call("Status");
  document.title = `${status.waiting ? `(${status.waiting}) ` : ""}${status.hive} · ocomb`;
  const counts = { inbox: status.waiting, bees: status.flying };
  const link = (name) =>
    el(
      "a",
      { href: `#${name}`, "aria-current": name === current.name && "page" },
      icon(name),
      el("span.label", sentence(name)),
      counts[name] > 0 && el(`span.count.${name}`, counts[name]),
    );
  update(sidebar, [status, current.name], () => [
    el(
      ".brand",
      el("img", { src: "comb.svg", alt: "" }),
      el("div", el("strong", status.hive), el("small", "ocomb hive")),
    ),
    el("nav", { "aria-label": "Sections" }, [...VIEWS.keys()].map(link)),
    el("footer", el("p.meta", tag(status.state), el("span", status.enclosure)), el("small", KEYS)),
  ]);
  update(warnings, status.warnings, (all) => all.map(warning));
}

const KEYS = [el("kbd", "1"), "–", el("kbd", "7"), " sections ", el("kbd", "j"), el("kbd", "k"), " rows"];

function warning(text) {
  const resume = () => call("Pause", false).then(() => redraw());
  const words = sentence(text)
    .split("`")
    .map((part, index) => (index % 2 ? el("code", part) : part));
  return el(".notice", el("span", words), text.startsWith("paused") && button("", "Resume", resume));
}

function onKey({ key, target, altKey, ctrlKey, metaKey }) {
  if (altKey || ctrlKey || metaKey || target.closest("input, textarea, select, dialog")) return;
  const name = [...VIEWS.keys()][key - 1];
  if (name) location.hash = name;
  if (key === "j" || key === "k") step(key === "j" ? 1 : -1);
}

function onEvent() {
  if (listening) return redraw(BREATH_MS);
  listening = true;
  fill(app, el("button.skip", { onclick: () => main.focus() }, "Skip to the content"), sidebar, main);
  return redraw();
}

function onLoss() {
  const words = listening
    ? [
        "moon",
        "The hive has gone to sleep",
        "It was stopped or restarted. To wake it and open a new dashboard:",
      ]
    : [
        "key",
        "This tab needs a new link",
        "A link opens the dashboard once, within ten minutes. For a new one:",
      ];
  listening = false;
  current.leave?.();
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  document.title = "ocomb";
  fill(app, el("main.closed", empty(...words, "ocomb dashboard")));
}

addEventListener("unhandledrejection", ({ reason }) => complain(reason));
addEventListener("hashchange", () => (location.hash.startsWith(TICKET) ? location.reload() : redraw()));
addEventListener("focus", () => redraw());
addEventListener("keydown", onKey);

if (location.hash.startsWith(TICKET)) {
  const ticket = location.hash.slice(TICKET.length);
  history.replaceState(null, "", "#inbox");
  // A spent ticket is no matter to a tab that already has a session; any other is told by onLoss.
  await signIn(ticket).catch(() => {});
}
listen(onEvent, onLoss);
