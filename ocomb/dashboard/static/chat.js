// One bee's latest cycles as a conversation: what it was asked, and what came of it.

import { add, el, fill, update } from "./dom.js";
import { count, outcomeOf, when } from "./format.js";
import { call } from "./hive.js";
import { live } from "./live.js";
import { button, cycleLink, problem, tag } from "./parts.js";

const TURNS = 12;
const LONGEST_ANSWER = 6000;

export function chat(bee, signal, listens) {
  const column = el("div");
  const thread = el(
    ".thread",
    { tabindex: 0, role: "region", "aria-label": `Conversation with ${bee}` },
    column,
  );
  const silence = el(
    "p.muted",
    listens
      ? `${bee} has not flown yet. Give it something to do.`
      : "Commands that you give to ocomb run show up here.",
  );
  const turns = new Map();

  async function refresh() {
    // A locked hive has a history, and no queue to show.
    const [cycles, missions] = await Promise.all([
      call("Cycles", TURNS, "", bee),
      call("Missions", false).catch(() => []),
    ]);
    const queued = missions
      .filter((mission) => mission.bee === bee && mission.state === "queued")
      .slice(0, TURNS);
    const waiting = queued.map(({ id, prompt, created, waiting_for }) => ({
      id,
      summary: prompt,
      started: created,
      status: "queued",
      waiting_for,
    }));
    const watched = cycles.find((cycle) => cycle.status === "flying");
    const shown = new Map([...cycles.reverse(), ...waiting].map((cycle) => [cycle.id, cycle]));
    for (const [id, turn] of turns) {
      if (shown.has(id)) continue;
      turns.delete(id);
      turn.remove();
    }
    for (const [id, cycle] of shown) {
      if (!turns.has(id)) add(column, turns.set(id, el(".turn")).get(id));
      update(turns.get(id), [cycle, cycle === watched], () =>
        turnView(cycle, cycle === watched && live(id, signal)),
      );
    }
    silence.hidden = turns.size > 0;
    thread.hidden = !turns.size;
  }

  return { root: el("section.card.chat", silence, thread, listens && composer(bee)), refresh };
}

/** Of the cycles in flight only the newest has its `output` here, for each takes a connection. */
function turnView(cycle, output) {
  const answer = el(
    ".answer",
    output,
    cycle.waiting_for && el(".step.note", `waiting: ${cycle.waiting_for}`),
  );
  const going = ["queued", "flying"].includes(cycle.status);
  if (!going) showAnswer(cycle.id, answer).catch((error) => fill(answer, problem(error)));
  const outcome = el(
    "p.meta",
    tag(outcomeOf(cycle)),
    el("span", cycle.file_count > 0 && `${count(cycle.file_count, "file")} · `, when(cycle.started)),
    cycle.status !== "queued" && cycleLink(cycle.id),
    cycle.harvest === "held" && el("a", { href: `#inbox/${cycle.id}` }, "Review"),
    going && button("link", "Stop", () => call("Stop", cycle.id)),
  );
  return [el(".asked", cycle.summary), answer, outcome];
}

async function showAnswer(id, parent) {
  const { answer, receipt } = await call("Cycle", id);
  const text = answer.length > LONGEST_ANSWER ? `${answer.slice(0, LONGEST_ANSWER)}…` : answer;
  fill(parent, text, receipt.error && problem({ message: receipt.error, hint: receipt.hint }));
}

function composer(bee) {
  const send = button("primary", "Send", async () => {
    if (!input.value.trim()) return;
    await call("Ask", bee, input.value, {});
    input.value = "";
  });
  const onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    send.click();
  };
  const input = el("textarea", {
    rows: 1,
    placeholder: `Ask ${bee}…`,
    "aria-label": `Message to ${bee}`,
    onkeydown,
  });
  return el(".composer", input, send);
}
