// The line to the daemon. The session's secret stays in this tab's storage, which no other port can read.

import { askPassphrase } from "./dialogs.js";

export class Refusal extends Error {
  constructor({ name, message, hint }) {
    super(message);
    Object.assign(this, { name, hint });
  }
}

async function post(path, body, { signal, secret = sessionStorage.secret } = {}) {
  const headers = { Authorization: `Bearer ${secret}` };
  const response = await fetch(path, { method: "POST", headers, body: JSON.stringify(body), signal });
  if (response.ok) return response;
  if (response.status === 400) throw new Refusal(await response.json());
  throw new Refusal({ name: response.statusText, message: await response.text() });
}

async function operate(name, values, signal) {
  const attempt = () => post(`api/${name}`, values, { signal });
  try {
    return await attempt();
  } catch (error) {
    if (error.name !== "NeedsPassphrase") throw error;
    if (await askPassphrase((words) => post("passphrase", words))) return attempt();
    throw new Refusal({
      name: error.name,
      message: "nothing was done, for this needs the hive's passphrase",
    });
  }
}

export async function signIn(ticket) {
  sessionStorage.secret = await (await post("session", null, { secret: ticket })).json();
}

export async function call(name, ...values) {
  return (await operate(name, values)).json();
}

/** The lines of an operation that answers with a stream, a batch at a time. */
export async function* lines(signal, name, ...values) {
  const { body } = await operate(name, values, signal);
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  try {
    for (let chunk; !(chunk = await reader.read()).done;) {
      const batch = chunk.value.split("\n");
      batch[0] = rest + batch[0];
      rest = batch.pop();
      yield batch;
    }
  } finally {
    reader.cancel().catch(() => {});
  }
}

/** It never connects again: once the daemon has gone, anyone may have its port. */
export function listen(onEvent, onLoss) {
  const socket = new WebSocket(`ws://${location.host}/events`);
  socket.onopen = () => socket.send(sessionStorage.secret);
  socket.onmessage = ({ data }) => onEvent(JSON.parse(data));
  socket.onclose = onLoss;
}
