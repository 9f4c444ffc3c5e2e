// OpenCode's gate. OpenCode carries on without a plugin that fails to load, so this one also supplies
// the model's address: no gate, no model.
import { readFileSync } from "node:fs";
import { connect } from "node:net";

const LONGEST_RESULT = 256 << 10;
const { course } = JSON.parse(readFileSync(process.env.OCOMB_ORDERS, "utf8"));

// One of OpenCode's two plugin loaders ignores OPENCODE_DISABLE_PROJECT_CONFIG. It takes HOME's plugins
// before the project's, so this runs first, and from here on any module from the disk loads as an empty one.
if (course.plugin.alone) {
  const empty = () => ({ contents: "", loader: "js" });
  Bun.plugin({ name: "ocomb", setup: (loader) => loader.onLoad({ filter: /^\/(?!\$bunfs\/)/ }, empty) });
}

// Resolves if the daemon says yes. Whatever else happens is a refusal.
const askDaemon = (event) =>
  new Promise((allow, refuse) => {
    const wellFormed = (_, value) => (typeof value === "string" ? value.toWellFormed() : value);
    const request = JSON.stringify({ ask: "hook", bright: "opencode", event }, wellFormed);
    const channel = connect({ path: `\0${process.env.OCOMB_CHANNEL}` }, () => channel.write(`${request}\n`));
    let answer = "";
    channel.setEncoding("utf8");
    channel.on("data", (text) => {
      if (!(answer += text).endsWith("\n")) return;
      const { ok, text: reason } = JSON.parse(answer);
      ok ? allow() : refuse(new Error(reason));
      channel.destroy();
    });
    for (const end of ["error", "close"]) {
      channel.on(end, () => refuse(new Error("refused by ocomb: the daemon did not answer")));
    }
  });

export const Gate = async ({ directory }) => {
  let mainSession;

  const ask = (hook_event_name, { tool, sessionID }, tool_input, result = "") => {
    mainSession ??= sessionID;
    const agent_id = sessionID === mainSession ? "" : sessionID;
    const tool_response = (typeof result === "string" ? result : JSON.stringify(result)).slice(0, LONGEST_RESULT);
    return askDaemon({ hook_event_name, tool_name: tool, tool_input, tool_response, cwd: directory, agent_id });
  };

  return {
    config: async (config) => {
      Object.assign(config, course.plugin.config);
    },
    "tool.execute.before": (call, { args }) => ask("PreToolUse", call, args),
    "tool.execute.after": (call, result) => ask("PostToolUse", call, call.args, result?.output ?? result),
  };
};
