// A cycle's changes, to read. Only a screenful or two is drawn at first, and whatever is left out says so.

import { add, el, fill } from "./dom.js";
import { count, number } from "./format.js";
import { lines } from "./hive.js";
import { button, tag } from "./parts.js";
import { Patch, numbered } from "./patch.js";

const LARGEST = 32 << 20;
const FILES_AT_ONCE = 100;
const LINES_AT_ONCE = 400;
const LINES_UNFOLDED = 1000;
const LONGEST_LINE = 2000;

/** Resolves to whether the whole of it was read. */
export async function showDiff(id, parent, signal) {
  const patch = new Patch();
  fill(parent, el("p.muted", "Reading the changes…"));
  for await (const batch of lines(signal, "Diff", id)) {
    for (const line of batch) patch.take(line);
    if (patch.size > LARGEST) break;
  }
  const { files, size } = patch;
  const total = (key) => files.reduce((sum, file) => sum + file[key], 0);
  let room = LINES_UNFOLDED;
  const fileView = (file) => {
    const unfolded = room > 0;
    room -= Math.min(file.lines.length, LINES_AT_ONCE);
    return folded(file, unfolded);
  };
  fill(
    parent,
    el("h3", count(files.length, "file"), " changed", tally(total("added"), total("removed"))),
    size > LARGEST &&
      el(".notice", "Only the first 32 MiB are here. For all of it: ", el("code", `ocomb diff ${id}`)),
    !files.length && el("p.muted", "Git’s objects, logs and index are not part of a diff."),
    paged(el(".files"), files.values(), files.length, FILES_AT_ONCE, "file", fileView),
  );
  return size <= LARGEST;
}

function tally(added, removed) {
  return el(
    "span.tally",
    added > 0 && el("ins", `+${number(added)}`),
    removed > 0 && el("del", `−${number(removed)}`),
  );
}

function folded(file, open) {
  const title = el(
    "summary",
    el("span.path", file.path),
    file.notes.map(tag),
    tally(file.added, file.removed),
  );
  const details = el("details.file", { open }, title);
  if (file.notes.includes("not shown"))
    add(details, el("p.footnote", "It is binary, or too large to compare."));
  const draw = () =>
    add(
      details,
      paged(el(".code"), numbered(file.lines), file.lines.length, LINES_AT_ONCE, "line", lineView),
    );
  if (open) draw();
  else details.addEventListener("toggle", draw, { once: true });
  return details;
}

function lineView({ kind, before, after, text }) {
  const code = el("span.text", text.slice(0, LONGEST_LINE));
  if (text.length > LONGEST_LINE) {
    add(
      code,
      button("link", `${count(text.length - LONGEST_LINE, "more character")}`, () => fill(code, text)),
    );
  }
  return el(`.line.${kind}`, el("span.number", before), el("span.number", after), code);
}

/** Draw `atOnce` items into `parent`, and a button for the next as many. */
function paged(parent, items, length, atOnce, noun, view) {
  let left = length;
  const label = el("span");
  const drawMore = () => {
    for (let drawn = 0; drawn < atOnce && left > 0; drawn++, left--) add(parent, view(items.next().value));
    fill(label, `Show more: ${count(left, noun)} left`);
    more.hidden = !left;
  };
  const more = el("button.more", { type: "button", onclick: drawMore }, label);
  drawMore();
  return [parent, more];
}
