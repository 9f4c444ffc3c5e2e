// What interrupts: questions, and a word on what was just done.

import { add, el, fill } from "./dom.js";
import { sentence } from "./format.js";

const TOAST_MS = 6000;

/** Resolves to whether the keeper went ahead. If `check` throws, the dialog says why and stays. */
export function ask({ title, body, yes, danger = false, check = () => {} }) {
  const problem = el("p.problem", { role: "alert" });
  const submit = async (event) => {
    event.preventDefault();
    try {
      await check();
      dialog.close("yes");
    } catch (error) {
      fill(problem, sentence(error.message));
    }
  };
  const buttons = el(
    ".actions",
    el("button", { type: "button", onclick: () => dialog.close() }, "Cancel"),
    el(danger ? "button.danger" : "button.primary", yes),
  );
  const form = el("form", { onsubmit: submit }, el("h2", title), body, problem, buttons);
  const dialog = el("dialog", { "aria-label": title }, form);
  add(document.body, dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
}

export function askPassphrase(give) {
  const input = el("input", { type: "password", required: true, autocomplete: "off" });
  return ask({
    title: "The hive’s passphrase",
    body: [
      el("p", "It is needed to land held work or widen rights. This tab is then trusted for five minutes."),
      el("label.field", "Passphrase", input),
    ],
    yes: "Continue",
    check: () => give(input.value).finally(() => input.select()),
  });
}

export function toast(text) {
  const note = el(".toast", sentence(text));
  fill(document.getElementById("toasts"), note);
  setTimeout(() => note.remove(), TOAST_MS);
}

/** A refusal stays until it is dismissed. */
export function complain(error) {
  if (error.name === "AbortError") return;
  const dismiss = el("button.quiet", { onclick: () => note.remove() }, "Dismiss");
  const note = el(
    ".toast.bad",
    el("div", sentence(error.message), error.hint && el("small", error.hint)),
    dismiss,
  );
  fill(document.getElementById("toasts"), note);
}
