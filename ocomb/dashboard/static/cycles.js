// What has flown: each cycle with its receipt, its changes, and the way to undo them.

import { ask, toast } from "./dialogs.js";
import { showDiff } from "./diff.js";
import { el, fill, update } from "./dom.js";
import { count, duration, money, number, outcomeOf, paths, sentence, when } from "./format.js";
import { call } from "./hive.js";
import { live } from "./live.js";
import { button, empty, facts, heading, problem, tag } from "./parts.js";
import { split } from "./split.js";

const PAGE = 50;

export function cycles() {
  // The last cycle of each page before this one. However long the history, one page is held.
  const trail = [];
  let page = [];
  const turn = (move) => async () => {
    move();
    await view.refresh();
    document.querySelector(".rows").scrollTop = 0;
  };
  const newer = button(
    "quiet",
    "‹ Newer",
    turn(() => trail.pop()),
  );
  const older = button(
    "quiet",
    "Older ›",
    turn(() => trail.push(page.at(-1).id)),
  );

  async function load() {
    const found = await call("Cycles", PAGE + 1, trail.at(-1) ?? "", "");
    newer.hidden = !trail.length;
    older.hidden = found.length <= PAGE;
    return (page = found.slice(0, PAGE));
  }

  const view = split({
    name: "cycles",
    top: heading("Cycles", "Each piece of work leaves a signed receipt, and what landed can be undone."),
    load,
    row: (cycle) => ({
      id: cycle.id,
      title: cycle.summary,
      tags: [outcomeOf(cycle)],
      note: `${cycle.bee} · ${when(cycle.started)}`,
    }),
    open,
    footer: el(".pager", newer, older),
    nothing: empty(
      "cycles",
      "Nothing has flown yet",
      "Any command can be a cycle. In your project, try:",
      "ocomb run -- bash",
    ),
  });
  return view;
}

async function open(id, pane, signal) {
  const refresh = async () => {
    const report = await call("Cycle", id);
    update(pane, [report.receipt.status, report.harvest, report.sequels.length], () =>
      describe(report, signal),
    );
  };
  await refresh();
  return refresh;
}

function describe({ summary, harvest, answer, receipt, sequels }, signal) {
  const { id, status } = receipt;
  const changes = el("section");
  if (status !== "flying" && ["landed", "held", "undone"].includes(harvest)) {
    showDiff(id, changes, signal).catch((error) => fill(changes, problem(error)));
  }
  const meta = el(
    "p.meta",
    tag(outcomeOf({ status, harvest })),
    el("span", `${receipt.bee} · ${when(receipt.started)} · `, el("span.mono", id)),
  );
  const actions = el(
    ".actions",
    status === "flying" && button("", "Stop", () => call("Stop", id)),
    status !== "flying" && harvest === "landed" && button("", "Undo", () => undo(receipt)),
    harvest === "held" && el("a.button.primary", { href: `#inbox/${id}` }, "Review"),
  );
  return [
    el("header.subject", el("div", el("h2", summary), meta), actions),
    receipt.error && problem({ message: receipt.error, hint: receipt.hint }),
    status === "flying"
      ? el(".card.padded", live(id, signal))
      : answer && el("pre.card.prose", { tabindex: 0 }, answer),
    el("h3", "Receipt", status !== "flying" && el("span.signed", "signature checked")),
    el(".card.padded", receiptView(receipt, sequels)),
    changes,
  ];
}

function receiptView(receipt, sequels) {
  const { contract, usage } = receipt;
  return facts({
    "Asked by": receipt.instigators.join(" → "),
    Bright: contract && [contract.bright, contract.model].filter(Boolean).join(" · "),
    Enclosure: contract?.enclosure,
    "Unprotected by": receipt.suspended,
    Ended: receipt.ended && `${receipt.status} after ${duration(receipt.ended - receipt.started)}`,
    "Exit code": receipt.exit_code,
    "May write": contract && paths(contract.badges.write),
    Files: receipt.file_count && count(receipt.file_count, "file") + (receipt.git ? ", and git’s own" : ""),
    Spent:
      usage.tokens && `${number(usage.tokens)} tokens${usage.cost ? `, costing ${money(usage.cost)}` : ""}`,
    Reached: receipt.reached.join(", "),
    Refused: Object.keys(receipt.refused).join(", "),
    "Other hosts": receipt.more_hosts && "there were more than a receipt lists",
    "You allowed": receipt.approvals,
    "Held because": receipt.holds,
    Afterwards: sequels.map(({ kind, time }) => `${sentence(kind)} · ${when(Date.parse(time) / 1000)}`),
  });
}

async function undo({ id, file_count }) {
  const body = el(
    "p",
    `This restores ${count(file_count, "file")}, unless later edits overlap. An undoing can itself be undone.`,
  );
  if (!(await ask({ title: "Undo this cycle?", body, yes: "Undo" }))) return;
  toast(`undone, as cycle ${await call("Undo", id)}`);
}
