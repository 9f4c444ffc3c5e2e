// The hive's everyday settings. The queen knows what a change would lose; this page only asks.

import { ask, complain, toast } from "./dialogs.js";
import { el, fill } from "./dom.js";
import { number } from "./format.js";
import { call } from "./hive.js";
import { heading } from "./parts.js";

// A slider's stops, from the least budget to the most that the settings allow.
const BUDGETS = [0.2, 0.5, 1, 1.5, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 100, 150, 250, 500].map(
  (each) => each * 1000,
);

export function settings() {
  const shows = new Map();
  let pending = Promise.resolve();
  let changing = 0;

  async function refresh() {
    const now = await call("Settings");
    if (!changing) for (const [name, show] of shows) show(now[name], now);
  }

  /** Changes are made in turn. Afterwards each control shows what is true, whatever was asked. */
  function change(changes) {
    changing++;
    pending = pending
      .then(() => apply(changes))
      .catch(complain)
      .then(() => --changing || refresh())
      .catch(complain);
  }

  function setting(name, label, explanation, kind) {
    const { input, beside, show } = kind((value) => change({ [name]: value }));
    Object.assign(input, { id: name }).setAttribute("aria-describedby", `${name}-about`);
    shows.set(name, show);
    const caption = el(
      "div",
      el("label", { for: name }, label),
      el("small", { id: `${name}-about` }, explanation),
    );
    return el(".setting", caption, el(".control", input, beside));
  }

  const group = (title, ...rows) => [el("h2", title), el(".card", rows)];
  const form = el(
    ".settings",
    group(
      "New bees",
      setting(
        "bright",
        "Default bright",
        "The brain that a new bee gets, unless you name another.",
        menu("brights", "none"),
      ),
      setting("model", "Default model", "Left empty, the bright picks its own.", words),
    ),
    group(
      "Protection",
      setting("enclosure", "Enclosure", "The walls around each cycle.", menu("enclosures")),
      setting("seals", "Check seals", "A bee flies only on instructions that you have signed.", toggle),
      setting("enforce", "Enforce the guard’s rules", "When off, your rules are only logged.", toggle),
    ),
    group(
      "Horizon",
      setting(
        "horizon",
        "Bees remember",
        "Carry memory from one cycle to the next. Budgets are in characters.",
        toggle,
      ),
      setting("sharp", "Sharp zone", "The latest messages, word for word.", slider),
      setting("condensed", "Condensed zone", "Summaries of what came before.", slider),
      setting("narrative", "Self-narrative", "The bee’s own account of its work.", slider),
    ),
  );
  return {
    root: [heading("Settings", "A change is sealed and logged at once, and governs the next cycle."), form],
    refresh,
  };
}

async function apply(changes) {
  const losses = await call("SettingsLosses", changes);
  const body = losses.map((loss) => el("p", loss));
  if (losses.length && !(await ask({ title: "Lower the protection?", body, yes: "Lower it", danger: true })))
    return;
  await call("SettingsChange", changes, losses.length > 0);
  toast("saved and sealed");
}

function menu(choices, unset) {
  return (set) => {
    const input = el("select", { onchange: () => set(input.value) });
    const show = (value, all) => {
      if (!input.length)
        fill(
          input,
          unset && el("option", { value: "" }, unset),
          all[choices].map((each) => el("option", each)),
        );
      input.value = value;
    };
    return { input, show };
  };
}

function words(set) {
  const input = el("input", {
    placeholder: "its own",
    spellcheck: "false",
    onchange: () => set(input.value.trim()),
  });
  return { input, show: (value) => document.activeElement === input || (input.value = value) };
}

function toggle(set) {
  const input = el("input.switch", { type: "checkbox", role: "switch", onchange: () => set(input.checked) });
  return { input, show: (value) => (input.checked = value) };
}

function slider(set) {
  const beside = el("output");
  const label = (value) => (input.ariaValueText = `${fill(beside, number(value)).textContent} characters`);
  const input = el("input", {
    type: "range",
    max: BUDGETS.length - 1,
    oninput: () => label(BUDGETS[input.value]),
    onchange: () => set(BUDGETS[input.value]),
  });
  const show = (value) => {
    if (input.matches(":active")) return;
    input.value = BUDGETS.findIndex((stop) => stop >= value);
    label(value);
  };
  return { input, beside, show };
}
