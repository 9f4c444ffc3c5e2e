// All that waits for the keeper.

import { ask, toast } from "./dialogs.js";
import { showDiff } from "./diff.js";
import { add, el, fill, update } from "./dom.js";
import { sentence, when } from "./format.js";
import { call } from "./hive.js";
import { button, cycleLink, empty, heading, problem, tag } from "./parts.js";
import { split } from "./split.js";

// For each kind of item: its plain name, why it waits, and the words for yes and no.
const KINDS = {
  harvest: { name: "changes", why: "Why it was held", yes: "Approve", no: "Reject" },
  message: { name: "message", why: "Why it was held", yes: "Deliver", no: "Reject" },
  question: { name: "question", why: "Why it asks", yes: "Allow once", no: "Deny", always: true },
  host: { name: "host", why: "Why it was refused", yes: "Allow once", no: "Deny", always: true },
};

const GONE = "It has been answered, or newer work has taken its place.";

export function inbox() {
  let items = [];
  const find = (id) => items.find((item) => item.id === id);

  /** An id can come back, as a message's does when its cycle is held. An answer is to what was shown. */
  async function settle(item, operation, ...values) {
    await view.refresh();
    if (JSON.stringify(find(item.id)) !== JSON.stringify(item)) throw new Error(`Nothing was done. ${GONE}`);
    const next = items[items.indexOf(find(item.id)) + 1];
    toast(await call(operation, item.id, ...values));
    if (location.hash === `#inbox/${item.id}`) location.replace(next ? `#inbox/${next.id}` : "#inbox");
  }

  function open(id, pane, signal) {
    // Another item never takes this one's place unasked: a click meant for one must not approve another.
    const draw = (item) =>
      item ? itemView(item, signal, settle) : empty("check", "This no longer waits", GONE);
    const refresh = () => update(pane, find(id) ?? null, draw);
    refresh();
    return refresh;
  }

  const view = split({
    name: "inbox",
    top: heading("Inbox", "Ordinary work lands by itself. What needs your word waits here."),
    load: async () => (items = await call("Inbox")),
    row: (item) => ({
      id: item.id,
      title: titleOf(item),
      tags: tagsOf(item),
      note: `${item.bee} · ${when(item.since)}`,
    }),
    open,
    nothing: empty(
      "check",
      "Nothing waits for you",
      "When a bee (an agent) touches something sensitive or asks for more rights, it shows up here. To see one:",
      "ocomb run -- touch .envrc",
    ),
  });
  return view;
}

const titleOf = (item) => (["host", "message"].includes(item.kind) ? sentence(item.title) : item.title);
const tagsOf = (item) => [KINDS[item.kind].name, ...(item.details.tainted ? ["tainted"] : [])];

function itemView(item, signal, settle) {
  const kind = KINDS[item.kind];
  const reasons = item.kind === "question" ? item.reasons.slice(1) : item.reasons;
  const evidence = el("section");
  let seenWhole = false;

  const approve = (always) => async () => {
    if (seenWhole || (await askUnseen())) await settle(item, "Approve", [], always);
  };
  const reject = async () => {
    const reason = await askReason(item, kind);
    if (reason !== null) await settle(item, "Reject", reason);
  };
  const yeses = el(
    "fieldset.actions",
    { disabled: true },
    kind.always && button("", "Always allow", approve(true)),
    button("primary", kind.yes, approve(false)),
  );
  const origin = el(
    "p.meta",
    tagsOf(item).map(tag),
    el("span", `${item.bee} · ${when(item.since)} · `, cycleLink(item.cycle)),
  );
  showEvidence(item, evidence, signal).then(
    (whole) => ([seenWhole, yeses.disabled] = [whole, false]),
    (error) => fill(evidence, problem(error)),
  );
  return [
    el(
      "header.subject",
      el("div", el("h2", titleOf(item)), origin),
      el(".actions", button("", kind.no, reject), yeses),
    ),
    el(
      ".notice",
      el("h3", kind.why),
      el(
        "ul",
        reasons.map((reason) => el("li", sentence(reason))),
      ),
    ),
    evidence,
  ];
}

/** What a yes would let through. Resolves to whether all of it is there to see. */
async function showEvidence(item, parent, signal) {
  const quote = (title, text) => text && add(parent, el("h3", title), el("pre.card", text));
  if (item.kind === "harvest") return showDiff(item.id, parent, signal);
  if (item.kind === "question") {
    quote(`${item.bee} is waiting to run`, item.reasons[0]);
    add(parent, el("details", el("summary", "All its arguments"), el("pre.card", item.details.arguments)));
  } else if (item.kind === "host") {
    add(
      parent,
      el("p.muted", `To allow a host is to trust it: ${item.bee} could send it whatever it can read.`),
    );
  } else {
    const message = await call("HeldMessage", item.id);
    quote("The message", message.text);
    quote("The evidence behind it", message.evidence);
  }
  return true;
}

function askUnseen() {
  const body = el(
    "p",
    "It is too large to show here whole. The part that you have not seen goes through too.",
  );
  return ask({ title: "Approve all of it?", body, yes: "Approve all", danger: true });
}

async function askReason(item, kind) {
  const input = el("input", { maxlength: 4000 });
  const body = [
    item.kind === "harvest" && el("p", "The changes are discarded, and cannot be brought back."),
    el("label.field", `Tell ${item.bee} why (optional)`, input),
  ];
  return (await ask({ title: `${kind.no} this?`, body, yes: kind.no, danger: true })) ? input.value : null;
}
