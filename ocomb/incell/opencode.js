// OpenCode's gate. OpenCode carries on without a plugin that fails to load, so this one also supplies
// the model's address: no gate, no model.
import { spawn } from "node:child_process";
import { readFileSync } from "node:fs";

export const Gate = async ({ directory }) => {
  const { course } = JSON.parse(readFileSync(process.env.OCOMB_ORDERS, "utf8"));
  let mainSession;

  const ask = (hook_event_name, { tool, sessionID }, tool_input, tool_response) =>
    new Promise((allow, refuse) => {
      mainSession ??= sessionID;
      const agent_id = sessionID === mainSession ? "" : sessionID;
      const hook = spawn("/bin/sh", ["-c", course.plugin.hook], { stdio: ["pipe", "ignore", "pipe"] });
      let reason = "";
      hook.stderr.on("data", (text) => (reason += text));
      hook.on("error", refuse);
      hook.stdin.on("error", refuse);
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
