// Builds the page's elements. Users' text only ever becomes text nodes and attribute values, never markup.

export const byId = (id) => document.getElementById(id);

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter((child) => child != null));
  return element;
}

export const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Leaves a container alone if nothing in it would change, so that selections and tooltips last.
export function show(container, ...children) {
  const fresh = html("div", {}, children).childNodes;
  const old = container.childNodes;
  if (fresh.length !== old.length || [...fresh].some((child, place) => !child.isEqualNode(old[place]))) {
    container.replaceChildren(...fresh);
  }
}

export const count = (value) => Math.round(value).toLocaleString("en");
export const percent = (share) => (share == null ? "–" : `${(100 * share).toFixed(1)}%`);
export const moment = (seconds) =>
  new Date(1000 * seconds).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "medium" });

export function duration(seconds) {
  const [unit, size] = [["days", 86_400], ["h", 3_600], ["min", 60]].find(([, one]) => seconds >= 2 * one) ?? ["s", 1];
  return `${+(seconds / size).toFixed(1)} ${unit}`;
}

const COLOURS = ["#4568f0", "#f0862b", "#12a594", "#e5487f", "#8e5be8", "#d4a900", "#2aa9e0", "#5fa930", "#b5653d", "#64748b"];
let places = new Map();

export function colourClasses(labels) {
  places = new Map(labels.map((label, place) => [String(label), place]));
}

export const colour = (label) => COLOURS[(places.get(String(label)) ?? COLOURS.length - 1) % COLOURS.length];

export const classChip = (label) =>
  html("span", { class: "chip", title: String(label) },
    html("i", { style: { background: colour(label) } }), html("bdi", {}, String(label)));

export const bar = (share, background) =>
  html("span", { class: "bar" }, html("i", { style: { width: `${100 * share}%`, background } }));
