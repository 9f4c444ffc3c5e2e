// Numbers, times and outcomes, as a person would say them.

const SHORT = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

export const number = (value) => value.toLocaleString("en");
export const short = (value) => SHORT.format(value);
export const money = (value) =>
  value.toLocaleString("en", { minimumFractionDigits: 2, maximumFractionDigits: 2 });
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const day = (date) => date.toLocaleDateString("en", { month: "short", day: "numeric" });

export function paths(badge) {
  return badge.map((path) => (path === "." ? "the whole project" : path)).join(", ") || "nothing";
}

export function when(seconds) {
  const date = new Date(seconds * 1000);
  const time = date.toLocaleTimeString("en", { hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
  return `${date.toDateString() === new Date().toDateString() ? "Today" : day(date)}, ${time}`;
}

export function duration(seconds) {
  if (seconds < 60) return `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  return seconds < 3600 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

/** One word for a cycle: what became of its changes if it went well, and otherwise how it ended. */
export function outcomeOf({ status, harvest }) {
  return ["done", "held"].includes(status) && harvest !== "none" ? harvest : status;
}
