// OpenCode's gate. OpenCode carries on without a plugin that fails to load, so this one also supplies
// the model's address: no gate, no model.
import { spawn } from "node:child_process";
import { readFileSync } from "node:fs";

const { course } = JSON.parse(readFileSync(process.env.OCOMB_ORDERS, "utf8"));

// One of OpenCode's two plugin loaders ignores OPENCODE_DISABLE_PROJECT_CONFIG. It takes HOME's plugins
// before the project's, so this runs first, and from here on any module from the disk loads as an empty one.
if (course.plugin.alone) {
  const empty = () => ({ contents: "", loader: "js" });
  Bun.plugin({ name: "ocomb", setup: (loader) => loader.onLoad({ filter: /^\/(?!\$bunfs\/)/ }, empty) });
}

export const Gate = async ({ directory }) => {
  let mainSession;

  const ask = (hook_event_name, { tool, sessionID }, tool_input, tool_response) =>
    new Promise((allow, refuse) => {
      mainSession ??= sessionID;
      const agent_id = sessionID === mainSession ? "" : sessionID;
      const hook = spawn("/bin/sh", ["-c", course.plugin.hook], { stdio: ["pipe", "ignore", "pipe"] });
      let reason = "";
      hook.stderr.on("data", (text) => (reason += text));
      hook.on("error", refuse);
      hook.stdin.on("error", () => {}); // The exit code decides.
      hook.on("close", (code) => (code === 0 ? allow() : refuse(new Error(reason.trim()))));
      const event = { hook_event_name, tool_name: tool, tool_input, tool_response, cwd: directory, agent_id };
      hook.stdin.end(JSON.stringify(event));
    });

  return {
    config: async (config) => {
      Object.assign(config, course.plugin.config);
    },
    "tool.execute.before": (call, { args }) => ask("PreToolUse", call, args),
    "tool.execute.after": (call, result) => ask("PostToolUse", call, call.args, result?.output ?? result),
  };
};
