// Builds and updates the page. Callers choose some of its text, so all of it goes in as text nodes.

const TONES = {
  serving: "good", healthy: "good", applied: "good",
  draining: "warn", degraded: "warn", "restart required": "warn",
  stalled: "bad", failing: "bad", failed: "bad", "not answering": "bad",
};

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** Children may be nested in arrays. Those that are null, false or empty are left out. */
export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...present(children));
  return node;
}

/** Whether the reader has text selected in it, or the keyboard's focus. */
function isInUse(node) {
  const selection = getSelection();
  return node.contains(document.activeElement) || (!selection.isCollapsed && selection.containsNode(node, true));
}

/**
 * Gives `current` the children of `next`. A notice or a row that is in use stays as it is, since
 * drawing it again would clear the selection or the focus. All around it goes on changing.
 */
function update(current, next) {
  const keyOf = (node, index) => node.dataset?.key ?? index;
  const held = new Map();
  [...current.childNodes].forEach((node, index) => isInUse(node) && held.set(keyOf(node, index), node));
  if (held.size === 0 && current.isEqualNode(next)) return;
  const staying = new Set(held.values());
  for (const node of [...current.childNodes]) if (!staying.has(node)) node.remove();
  let following = current.firstChild;
  [...next.childNodes].forEach((node, index) => {
    const old = held.get(keyOf(node, index));
    if (!old) return current.insertBefore(node, following);
    if (old.matches?.("table, tbody, .scroll") && old.nodeName === node.nodeName) update(old, node);
    else old.classList?.add("held");
    if (old === following) following = old.nextSibling;
  });
}

/** Fills a part of the page. */
export function show(id, ...children) {
  const current = document.getElementById(id);
  const next = current.cloneNode(false);
  next.append(...present(children));
  update(current, next);
}

/** Tells `show` which node of the next drawing stands for this one. */
export function keyed(node, ...key) {
  node.dataset.key = JSON.stringify(key);
  return node;
}

/** Each column is a heading, a class, and a function from a row to its cell. `key` names a row. */
export function table(rows, key, whenEmpty, columns) {
  if (rows.length === 0) return element("p", "dim", whenEmpty);
  const heads = columns.map(([head, kind]) => element("th", kind === "number" ? kind : "", head));
  const cells = (row) => columns.map(([head, kind, content]) => {
    const cell = element("td", kind, content(row));
    // On a phone there is no row of headings, and each cell shows its own.
    cell.dataset.heading = head;
    return cell;
  });
  return element("table", "",
    element("thead", "", element("tr", "", heads)),
    element("tbody", "", rows.map((row) => keyed(element("tr", "", cells(row)), key(row)))));
}

export const paragraph = (...children) => element("p", "", children);
export const dim = (...children) => element("div", "dim", children);
export const name = (text) => element("code", "", text);
/** Text in which backticks mark names. */
export const marked = (text) => text.split(/`([^`]*)`/).map((part, index) => (index % 2 ? name(part) : part));
export const state = (word) => element("span", TONES[word] ?? "dim", word);
export const count = (number) => number.toLocaleString("en-US");
/** "1 request", or "2 requests". */
export const counted = (number, one, many = `${one}s`) => `${count(number)} ${number === 1 ? one : many}`;
export const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
export const joined = (parts, between) => parts.map((part, index) => [index > 0 && between, part]);

/** The time of day in UTC, after the date unless that is the one of `now`. */
export function clock(timestamp, now) {
  const date = timestamp.slice(0, 10);
  return `${now.startsWith(date) ? "" : `${date} `}${timestamp.slice(11, 19)}`;
}

export function duration(from, to) {
  const seconds = Math.max(0, Math.round((new Date(to) - new Date(from)) / 1000));
  if (seconds < 120) return `${seconds} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${Math.round(seconds / 3600)} h`;
}

/** The commonest names with their counts. `_none` stands for those that had no name. */
export function commonest(names) {
  const one = (it) => [it.name === "_none" ? "unnamed" : name(it.name), ` (${count(it.count)})`];
  return joined(names.map(one), ", ");
}
