// The one way to put something on the page. A string is always text.

// Controls, line separators, and what reorders text or takes no room. Each could disguise code.
const UNSEEN =
  /[\0-\x08\x0b-\x1f\x7f-\x9f\xad\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff\p{Cs}\u{e0000}-\u{e007f}]/gu;

function spelled(untrusted) {
  return String(untrusted).replace(UNSEEN, (character) => {
    const code = character.codePointAt(0).toString(16);
    if (character === "\r") return "\\r";
    return code.length <= 2 ? `\\x${code.padStart(2, "0")}` : `\\u{${code}}`;
  });
}

function nodes(children) {
  return children
    .flat(Infinity)
    .filter((child) => child || child === 0)
    .map((child) => (child instanceof Node ? child : spelled(child)));
}

/** el("a.row", {href, onclick}, ...children). Attributes are optional, and a false child is left out. */
export function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  element.classList.add(...classes.filter(Boolean));
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value !== undefined) element.setAttribute(name, value === true ? "" : value);
  }
  return add(element, children);
}

export function add(parent, ...children) {
  parent.append(...nodes(children));
  return parent;
}

/** Replace what `parent` holds. A link that had the focus keeps it. */
export function fill(parent, ...children) {
  const focused = parent.contains(document.activeElement) && document.activeElement.hash;
  parent.replaceChildren(...nodes(children));
  if (focused) [...parent.querySelectorAll("a")].find((link) => link.hash === focused)?.focus();
  return parent;
}

const drawn = new WeakMap();

/** As fill, but only if `data` has changed, so that news elsewhere costs nobody a selection or a click. */
export function update(parent, data, draw) {
  const stamp = JSON.stringify(data);
  if (drawn.get(parent) !== stamp) fill(parent, draw(data));
  drawn.set(parent, stamp);
}
