// Builds the page's elements and formats its numbers. Text from users only ever becomes text nodes and attribute
// values, never markup, so an id or a label can't inject a script.

export const byId = (id) => document.getElementById(id);

// Sets attributes, styles and `on...` listeners, and appends the children. These may be nested lists, or null.
function populate(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter((child) => child != null));
  return element;
}

export const html = (tag, attributes = {}, ...children) => populate(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  populate(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Replaces a container's children, unless nothing would change, so that text selections and tooltips survive a poll.
export function show(container, ...children) {
  const fresh = html("div", {}, children).childNodes;
  const old = container.childNodes;
  if (fresh.length !== old.length || [...fresh].some((child, index) => !child.isEqualNode(old[index]))) {
    container.replaceChildren(...fresh);
  }
}

export const count = (value) => Math.round(value).toLocaleString("en");
export const percent = (share) => (share == null ? "–" : `${(100 * share).toFixed(1)}%`);
export const moment = (seconds) =>
  new Date(1000 * seconds).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "medium" });

// Formats seconds in the largest unit of which there are at least two.
export function duration(seconds) {
  const [unit, size] = [["days", 86_400], ["h", 3_600], ["min", 60]].find(([, one]) => seconds >= 2 * one) ?? ["s", 1];
  return `${+(seconds / size).toFixed(1)} ${unit}`;
}

const COLOURS = ["#4568f0", "#f0862b", "#12a594", "#e5487f", "#8e5be8", "#d4a900", "#2aa9e0", "#5fa930", "#b5653d", "#64748b"];
let classIndex = new Map();

// Assigns the colours in the order of the graph's classes. They repeat if there are more classes than colours.
export function colourClasses(labels) {
  classIndex = new Map(labels.map((label, index) => [String(label), index]));
}

export const colour = (label) => COLOURS[(classIndex.get(String(label)) ?? COLOURS.length - 1) % COLOURS.length];

// A class's name, with a dot in its colour.
export const classChip = (label) =>
  html("span", { class: "chip", title: String(label) },
    html("i", { style: { background: colour(label) } }), html("bdi", {}, String(label)));

// A horizontal bar that is filled to a share between 0 and 1.
export const bar = (share, background) =>
  html("span", { class: "bar" }, html("i", { style: { width: `${100 * share}%`, background } }));
