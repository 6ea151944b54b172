// Draws a node's sampled neighbourhood as SVG: the node in the centre, its neighbours on an inner ring, and
// their neighbours on an outer ring, each beside the node through which it was reached.

import { h } from "./dom.js";
import { chip, colour } from "./parts.js";
import { href, state } from "./state.js";

// Both are indexed by the number of hops from the centre, in the units of the view box.
const RING_RADII = [0, 100, 160];
const NODE_RADII = [16, 9.5, 7.5];
const STAGGER = 20; // every other outer node lies this much further out, so that 120 of them don't overlap
const UNMARKED_CLASSES = 3; // so few in a graph can be told apart by colour; more get numbers too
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
  let outer = 0;
  function at(ring, slot) {
    const radius = RING_RADII[ring] + (ring === 2 ? STAGGER * (outer++ % 2) : 0);
    const angle = (2 * Math.PI * slot) / total; // clockwise from the top
    return [radius * Math.sin(angle), radius * -Math.cos(angle)];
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

// Adds the labelled nodes that an explanation names, each with the node through which it was reached. Around a hub,
// the neighbourhood may have had no room for them.
function withVoters({ nodes, edges }, voters) {
  [nodes, edges] = [[...nodes], [...edges]];
  function join(from, node) {
    let to = nodes.findIndex(({ id }) => id === node.id);
    if (to < 0) to = nodes.push(node) - 1;
    nodes[to] = { ...nodes[to], hops: Math.min(nodes[to].hops, node.hops) };
    if (!edges.some((ends) => ends.includes(from) && ends.includes(to))) edges.push([from, to]);
    return to;
  }
  for (const { id, label, hops, via } of voters) {
    if (hops === 1) join(0, { id, label, hops });
    else if (via != null) join(join(0, { id: via, hops: 1 }), { id, label, hops: 2 });
  }
  return { nodes, edges: edges.sort(([a], [b]) => nodes[a].hops - nodes[b].hops) }; // `positions` goes outwards
}

// Each node is a link to its page, and a labelled one is filled with its class's colour.
export function drawing(sample, voters = []) {
  const neighborhood = withVoters(sample, voters);
  const points = positions(neighborhood);
  const { nodes, edges } = neighborhood;
  const labels = [...new Set(nodes.map(({ label }) => label).filter((label) => label != null))];
  const marked = state.graph.status.classes.length > UNMARKED_CLASSES;
  const mark = (label) => marked && label != null && labels.indexOf(label) + 1;
  return h("figure", {},
    h("svg", { class: "drawing", viewBox: "-190 -190 380 380" },
      edges.map(([from, to]) => h("line", {
        class: from ? "far" : "near", x1: points[from][0], y1: points[from][1], x2: points[to][0], y2: points[to][1],
      })),
      nodes.map(({ id, label, hops, degree }, place) =>
        h("a", { href: href({ view: "node", id }), transform: `translate(${points[place]})` },
          h("title", {}, `${id}: ${label ?? "no label"}${degree == null ? "" : `, degree ${degree}`}`),
          h("circle", { r: NODE_RADII[hops], style: { fill: label == null ? "var(--card)" : colour(label) } }),
          h("text", {}, mark(label))))),
    h("figcaption", {}, [...labels, null].map((label) => chip(label, mark(label)))));
}
