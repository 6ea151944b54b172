// The small pieces that the views are built from.

import { h } from "./dom.js";
import { href, state } from "./state.js";

const COLOURS = ["#4568f0", "#e8740c", "#12a594", "#d6409f", "#8e5be8", "#b89400", "#2a9ad0", "#5fa930", "#a5653d"];
const GOLDEN_ANGLE = 137.508; // degrees of hue, so that no two later classes get the same

// Each class has a colour of its own, by its place among the graph's classes.
export function colour(label) {
  const place = state.graph.status.classes.findIndex((one) => String(one) === String(label));
  if (place < 0) return "var(--faint)";
  return COLOURS[place] ?? `oklch(${0.48 + 0.08 * (place % 3)} 0.14 ${(place * GOLDEN_ANGLE) % 360})`;
}

// The colours of the two sides of a comparison. Among many classes, any two may have colours that look alike, while
// blue and orange differ for colour-blind readers too.
export const [FOR, AGAINST] = COLOURS;

// A class's whole name, with a dot that is in its colour by default. The dot may hold a mark.
export const chip = (label, mark, background = label == null ? "none" : colour(label)) =>
  h("span", { class: "chip" },
    h("i", { style: { background }, "data-empty": label == null }, mark),
    h("bdi", {}, label == null ? "no label" : String(label)));

// A horizontal bar that is filled to a share between 0 and 1.
export const bar = (share, background = "var(--accent)") =>
  h("span", { class: "bar" }, h("i", { style: { width: `${100 * share}%`, background } }));

export const link = (place, text, current) =>
  h("a", { href: href(place), "aria-current": current ? "page" : null }, text);
export const nodeLink = (id) => link({ view: "node", id }, h("bdi", {}, id));

// A button, with the key that does the same if there is one.
export const button = (text, onclick, key) =>
  h("button", { type: "button", key: key ?? text, onclick, "aria-keyshortcuts": key },
    key && h("kbd", { "aria-hidden": true }, key), text);

// `options` are pairs of a value and its text.
export const select = (name, options, value, choose) =>
  h("select", { key: name, "aria-label": name, value: value ?? "", onchange: (event) => choose(event.target.value) },
    options.map(([option, text]) => h("option", { value: option }, text)));

// A choice of one of the graph's classes, or of none, which has the text `any`.
export function classSelect(name, any, value, choose) {
  const classes = state.graph.status.classes.map(String).sort();
  return select(name, [["", any], ...classes.map((label) => [label, label])], value, choose);
}

// A mark after a name. It is red, unless it is for good news.
export const flag = (text, good = false) => [" ", h("b", { class: "badge", "data-good": good }, text)];

export const blank = (...text) => h("p", { class: "blank" }, text);

export const card = (title, subtitle, ...content) =>
  h("section", { class: "card", key: title, "aria-label": title },
    h("h2", {}, title, subtitle && h("small", {}, subtitle)), content);

// A card that is alone on its page.
export const panel = (title, ...content) => h("section", { class: "card alone" }, h("h2", {}, title), content);

// A table whose rows are lists of cells, with the class `name`. The first `left` columns are aligned left. Rows
// that hold links need `keys`, so that the focus stays with its row when others come.
export function table(name, headings, rows, left = 1, keys = []) {
  const cells = (tag, row, key) =>
    h("tr", { key }, row.map((cell, place) => h(tag, { class: place < left ? null : "figure" }, cell)));
  return h("table", { class: name },
    headings && h("thead", {}, cells("th", headings)),
    h("tbody", {}, rows.map((row, place) => cells("td", row, keys[place]))));
}

// A line of names and values. Entries that are not pairs are left out.
export const facts = (pairs) =>
  h("p", { class: "facts" },
    pairs.filter(Array.isArray).map(([name, value]) => h("span", {}, `${name} `, h("b", {}, value))));

// Large figures, each given as its name, its value and a line of detail.
export const tiles = (figures) =>
  h("dl", { class: "tiles" }, figures.map(([name, value, detail]) =>
    h("div", {}, h("dt", {}, name), h("dd", {}, value), h("dd", {}, detail))));
