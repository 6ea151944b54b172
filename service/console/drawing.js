// Draws a node's sampled neighbourhood in rings, each far node beside the one that led to it.

import { colour, svg } from "./elements.js";

const RINGS = [0, 88, 146];
const RADII = [15, 8.5, 5.5];

function positions({ nodes, edges }) {
  const children = nodes.map(() => []);
  const placed = new Set([0]);
  for (const [from, to] of edges) {
    if (!placed.has(to)) children[from].push(to);
    placed.add(to);
  }
  const room = (node) => Math.max(children[node].length, 1.6);
  const total = children[0].reduce((sum, node) => sum + room(node), 0);
  const at = (ring, share) => [Math.sin, (a) => -Math.cos(a)].map((f) => RINGS[ring] * f((2 * Math.PI * share) / total));
  const points = [[0, 0]];
  let start = 0;
  for (const near of children[0]) {
    const middle = start + room(near) / 2;
    const step = Math.min(0.8, total / 16);
    points[near] = at(1, middle);
    children[near].forEach((far, i, all) => (points[far] = at(2, middle + step * (i - (all.length - 1) / 2))));
    start += room(near);
  }
  return points;
}

// A filled node has a label. The centre, without one, is outlined in its predicted class's colour.
export function drawing(neighborhood, predicted, open) {
  const points = positions(neighborhood);
  const { nodes, edges } = neighborhood;
  return svg("svg", { class: "drawing", viewBox: "-156 -156 312 312", "aria-label": "The sampled neighbourhood" },
    edges.map(([from, to]) => svg("line", {
      class: from ? "far" : "near", x1: points[from][0], y1: points[from][1], x2: points[to][0], y2: points[to][1],
    })),
    nodes.map(({ id, label, hops, degree }, place) => svg("circle", {
      class: label == null ? "unlabelled" : "labelled",
      cx: points[place][0], cy: points[place][1], r: RADII[hops],
      style: label != null ? { fill: colour(label) }
        : !hops && predicted != null ? { stroke: colour(predicted), strokeWidth: 4 } : {},
      onclick: () => open(id),
    }, svg("title", {}, `${id}: ${label ?? "no label"}, degree ${degree}`))));
}
