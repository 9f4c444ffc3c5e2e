// Read a git patch into its files. Every line of content has a mark, so none can pose as a header.

const MODES = { 120000: "link", 100755: "executable" };
const ESCAPES = { n: "\\n", t: "\\t" };

export class Patch {
  files = [];
  size = 0;

  /** The files of a .git folder come commented out, so that `git apply` skips them. */
  take(written) {
    const line = written.replace(/^# /, "");
    const file = this.files.at(-1);
    this.size += line.length + 1;
    if (line.startsWith("diff --git ")) {
      this.files.push({ path: pathOf(line.slice(11)), notes: [], lines: [], added: 0, removed: 0 });
    } else if (file.lines.length || line.startsWith("@@ ")) {
      file.lines.push(line);
      file.added += line[0] === "+";
      file.removed += line[0] === "-";
    } else {
      file.notes.push(...notesOn(line));
    }
  }
}

/** Each line as {kind, before, after, text}, where `before` and `after` are its numbers. */
export function* numbered(lines) {
  let [before, after] = [0, 0];
  for (const line of lines) {
    const text = line.slice(1);
    if (line[0] === "+") yield { kind: "plus", after: after++, text };
    else if (line[0] === "-") yield { kind: "minus", before: before++, text };
    else if (line[0] === " ") yield { kind: "same", before: before++, after: after++, text };
    else yield { kind: "hunk", text: line };
    if (line[0] === "@")
      [before, after] = line
        .match(/-(\d+)\S* \+(\d+)/)
        .slice(1)
        .map(Number);
  }
}

/** The two sides name the same path, so the second half of the line is the second side. */
function pathOf(sides) {
  const side = sides.slice((sides.length + 1) / 2);
  if (side[0] !== '"') return side.slice(2);
  const unescaped = (_, code) =>
    ESCAPES[code] ?? (code.length > 1 ? String.fromCharCode(parseInt(code, 8)) : code);
  const bytes = side.slice(3, -1).replace(/\\([0-7]{3}|.)/g, unescaped);
  return new TextDecoder().decode(Uint8Array.from(bytes, (byte) => byte.charCodeAt(0)));
}

function notesOn(line) {
  const [, what, mode] = line.match(/^(new file|deleted file|new) mode (\d+)$/) ?? [];
  if (what === "new file") return ["added", MODES[mode]].filter(Boolean);
  if (what === "deleted file") return ["deleted"];
  if (what === "new") return [MODES[mode] ?? "not executable"];
  if (/^index \S+ 120000$/.test(line)) return ["link"];
  return line === "GIT binary patch" ? ["not shown"] : [];
}
