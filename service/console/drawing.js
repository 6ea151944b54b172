// Draws a node's sampled neighbourhood as SVG: the node in the centre, its neighbours on an inner ring, and
// their neighbours on an outer ring, each beside the node through which it was reached.

import { colour, svg } from "./elements.js";

// Both are indexed by the number of hops from the centre, in the units of the view box.
const RING_RADII = [0, 88, 146];
const NODE_RADII = [15, 8.5, 5.5];
const MIN_SLOTS = 1.6; // of the circle for a neighbour, so that those without outer nodes don't touch

// Returns each node's [x, y]. The circle is divided into slots, and a neighbour gets one for each of its outer nodes.
function positions({ nodes, edges }) {
  const children = nodes.map(() => []);
  const placed = new Set([0]);
  for (const [from, to] of edges) {
    if (!placed.has(to)) children[from].push(to);
    placed.add(to);
  }
  const slots = (node) => Math.max(children[node].length, MIN_SLOTS);
  const total = children[0].reduce((sum, node) => sum + slots(node), 0);
  function at(ring, slot) {
    const angle = (2 * Math.PI * slot) / total; // clockwise from the top
    return [RING_RADII[ring] * Math.sin(angle), RING_RADII[ring] * -Math.cos(angle)];
  }
  const points = [[0, 0]];
  let start = 0;
  for (const near of children[0]) {
    const middle = start + slots(near) / 2;
    const step = Math.min(0.8, total / 16); // keeps the outer nodes of one neighbour close together
    points[near] = at(1, middle);
    children[near].forEach((far, i, all) => (points[far] = at(2, middle + step * (i - (all.length - 1) / 2))));
    start += slots(near);
  }
  return points;
}

// A labelled node is filled with its class's colour. If the centre has no label, it is outlined in the colour of
// its predicted class. A click on a node calls `open` with its id.
export function drawing(neighborhood, predicted, open) {
  const points = positions(neighborhood);
  const { nodes, edges } = neighborhood;
  return svg("svg", { class: "drawing", viewBox: "-156 -156 312 312", "aria-label": "The sampled neighbourhood" },
    edges.map(([from, to]) => svg("line", {
      class: from ? "far" : "near", x1: points[from][0], y1: points[from][1], x2: points[to][0], y2: points[to][1],
    })),
    nodes.map(({ id, label, hops, degree }, index) => svg("circle", {
      class: label == null ? "unlabelled" : "labelled",
      cx: points[index][0], cy: points[index][1], r: NODE_RADII[hops],
      style: label != null ? { fill: colour(label) }
        : !hops && predicted != null ? { stroke: colour(predicted), strokeWidth: 4 } : {},
      onclick: () => open(id),
    }, svg("title", {}, `${id}: ${label ?? "no label"}, degree ${degree}`))));
}
