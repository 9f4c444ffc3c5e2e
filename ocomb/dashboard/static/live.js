// A flying cycle's output, as it comes.

import { add, el } from "./dom.js";
import { lines } from "./hive.js";

const STEPS_KEPT = 200;
const LONGEST_STEP = 4000;

export function live(id, signal) {
  const log = el(".live", { role: "log", tabindex: 0, "aria-label": "Live output" });
  follow(id, log, signal).catch((error) => signal.aborted || add(log, el(".step.note", error.message)));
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
