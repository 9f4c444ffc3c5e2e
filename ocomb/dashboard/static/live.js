// A flying cycle's output, as it comes.

import { add, el, fill } from "./dom.js";
import { lines } from "./hive.js";

const STEPS_KEPT = 200;
const LONGEST_STEP = 4000;

/** A browser has six connections for all its tabs, so a hidden one lets go. Follow then starts afresh. */
export function live(id, signal) {
  const log = el(".live", { role: "log", tabindex: 0, "aria-label": "Live output" });
  let watching;
  const watch = () => {
    watching?.abort();
    if (document.hidden || (watching && !log.isConnected)) return;
    const either = AbortSignal.any([signal, (watching = new AbortController()).signal]);
    follow(id, fill(log), either).catch(
      (error) => either.aborted || add(log, el(".step.note", error.message)),
    );
  };
  document.addEventListener("visibilitychange", watch, { signal });
  watch();
  return log;
}

async function follow(id, log, signal) {
  for await (const batch of lines(signal, "Follow", id)) {
    const atEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 24;
    for (const { kind, text } of batch.slice(-STEPS_KEPT).map((line) => JSON.parse(line))) {
      add(log, el(`.step.${kind}`, text.length > LONGEST_STEP ? `…${text.slice(-LONGEST_STEP)}` : text));
    }
    while (log.childElementCount > STEPS_KEPT) log.firstChild.remove();
    if (atEnd) log.scrollTop = log.scrollHeight;
  }
}
