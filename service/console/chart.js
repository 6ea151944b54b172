// A line chart of shares. It is laid out in percentages, so it fits any width without being measured.

import { h } from "./dom.js";

const RULES = [0, 0.25, 0.5, 0.75, 1];
const at = (x, y) => ({ left: `${100 * x}%`, bottom: `${100 * y}%` });

// `lines` are {colour, points}, and a point is {x, y} between 0 and 1, perhaps with a `title`. `ticks` are pairs of an
// x and its text. The points at x = `marked` are shown as dots.
export function chart(description, lines, ticks, marked) {
  return h("div", { class: "chart", role: "img", "aria-label": description },
    RULES.map((y) => h("span", { class: "rule", style: at(0, y) }, h("span", {}, `${100 * y}%`))),
    ticks.map(([x, text]) =>
      h("span", { class: "tick", style: { left: `${100 * x}%`, translate: `${-100 * x}%` } }, text)),
    marked != null && h("span", { class: "marker", style: at(marked, 0) }),
    h("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none" }, lines.map(({ colour, points }) =>
      h("polyline", { style: { stroke: colour }, points: points.map(({ x, y }) => `${x},${1 - y}`).join(" ") }))),
    lines.map(({ colour, points }) => points.filter(({ x, title }) => title || x === marked).map(({ x, y, title }) =>
      h("span", { class: "dot", title, style: { ...at(x, y), background: colour } }))));
}
