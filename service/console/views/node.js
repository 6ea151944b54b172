// The page of one node or entity: its card, the nodes that it is joined with, and a drawing of its neighbourhood.

import { h } from "../dom.js";
import { drawing } from "../drawing.js";
import { count, counted, moment, percent } from "../format.js";
import { labelKeys } from "../labelling.js";
import { isEntity, loadNode, loadedNode, nodeCard } from "../node-card.js";
import { blank, card, chip, classSelect, link, nodeLink, table } from "../parts.js";
import { request, route } from "../service.js";
import { adjust, keepFresh, loaded } from "../state.js";

const pageOfNeighbors = (graph, { id, label, cursor }) => route(graph, "/nodes", { linked_to: id, label, cursor });

export const node = {
  title: "Node",

  async load(graph, place) {
    const path = pageOfNeighbors(graph, place);
    if (place.id) await Promise.all([loadNode(graph, place.id), keepFresh(graph, path, () => request(path))]);
  },

  keys: (graph, { id }) => labelKeys(graph, loadedNode(graph, id).value),

  draw(graph, place) {
    if (!place.id) return blank("Enter an id above.");
    const details = loadedNode(graph, place.id).value;
    return h("div", { class: "stack" },
      nodeCard(graph, place.id),
      details?.node.degree > 0 && h("div", { class: "grid" },
        card(isEntity(details.node) ? "Its nodes" : "Neighbours", `${count(details.node.degree)} in all`,
          neighbors(graph, place, details.node)),
        card("Neighbourhood", "a sample, with the labels around it",
          drawing(details.neighborhood, details.prediction?.explanation?.neighbors))));
  },
};

function neighbors(graph, place, centre) {
  const { value: page, error } = loaded(graph, pageOfNeighbors(graph, place));
  const filter = classSelect("Only the label", "Any label", place.label, (label) => adjust({ label, cursor: null }));
  const others = page?.nodes.toSorted((a, b) => b.time - a.time) ?? [];
  const groups = [...Map.groupBy(others, ({ label }) => label)].sort(([, a], [, b]) => b.length - a.length);
  const types = (from, to) => Object.keys(from.links).filter((type) => from.links[type].includes(to.id));
  const rows = others.map((other) => [
    [nodeLink(other.id), other.time != null && h("small", {}, moment(other.time))],
    [...types(centre, other).map((type) => `${type} →`), ...types(other, centre).map((type) => `← ${type}`)].join(", "),
    isEntity(other) && other.label == null ? h("small", {}, "entity") : chip(other.label),
    !isEntity(other) && other.prediction?.confidence != null &&
      [chip(other.prediction.label), " ", h("small", {}, percent(other.prediction.confidence))],
  ]);
  return [
    h("div", { class: "title" },
      h("p", { class: "tally" }, (page?.cursor || place.cursor) && h("span", {}, `Of these ${count(rows.length)}:`),
        groups.map(([label, nodes]) => h("span", {}, h("b", {}, count(nodes.length)), " ", chip(label)))),
      filter),
    rows.length
      ? h("div", { class: "scroll" },
        table("neighbors", ["Node", "Link", "Label", "Predicted"], rows, 4, others.map(({ id }) => id)))
      : blank(error ?? (page ? `None of its ${counted(centre.degree, "neighbour")} has this label.` : "Loading…")),
    page?.cursor && h("p", {}, link({ ...place, cursor: page.cursor }, "Next page")),
  ];
}
