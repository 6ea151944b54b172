// Two panels: the details of one node that the user looks up, and the list of the least confident predictions.
// Both have a form that gives a node its label.

import { drawing } from "./drawing.js";
import { bar, byId, classChip, colour, count, html, percent, show } from "./elements.js";
import { request } from "./service.js";

// The captions for the parts of an explanation.
const PART_NAMES = {
  own_features: "Its own features",
  neighbor_features: "Neighbours' features",
  neighbor_labels: "Neighbours' labels",
  prior: "Class sizes",
};
let latestLookUp = null; // the answer to any earlier look-up is ignored

export function clearNodes() {
  latestLookUp = null;
  show(byId("node"), html("p", { class: "blank" }, "Enter an id, or pick one of the least confident."));
  show(byId("uncertain"));
  show(byId("labelled"));
}

// Fetches a node's neighbourhood and its explained prediction, and shows them.
export async function lookUp(graph, id) {
  const thisLookUp = (latestLookUp = { id });
  byId("look-up").elements.node.value = id;
  const content = await Promise.all([
    request(`/${graph}/neighborhood?${new URLSearchParams({ id })}`),
    request(`/${graph}/predict`, { ids: [id], top_k: 4, explain: true }),
  ]).then(
    ([neighborhood, reply]) => details(graph, neighborhood, reply),
    (error) => html("p", { class: "blank error", role: "alert" }, error.message),
  );
  if (latestLookUp === thisLookUp) byId("node").replaceChildren(content);
}

const link = (graph, id) =>
  html("button", { class: "link", type: "button", title: id, onclick: () => lookUp(graph, id) }, id);

const signed = (score) => `${score < 0 ? "−" : "+"}${Math.abs(score).toFixed(2)}`;

function details(graph, neighborhood, { predictions: [prediction], warning }) {
  const [{ id, label, degree }] = neighborhood.nodes;
  const labels = new Set(neighborhood.nodes.map((node) => node.label).filter((one) => one != null));
  return html("div", { class: "details" },
    html("figure", {},
      drawing(neighborhood, prediction.label, (other) => lookUp(graph, other)),
      html("figcaption", {}, [...labels].slice(0, 12).map(classChip), html("span", { class: "chip" }, html("i"), "no label"))),
    html("div", {},
      html("h3", {}, id),
      html("p", { class: "muted" }, `Degree ${count(degree)} · `, label == null ? "no label" : ["labelled ", classChip(label)]),
      warning ? html("p", { class: "notice" }, warning) : null,
      html("div", { class: "rows probabilities" }, (warning ? [] : prediction.top ?? []).map((share) => [
        classChip(share.label), bar(share.probability, colour(share.label)), html("span", {}, percent(share.probability)),
      ])),
      prediction.explanation ? explanation(graph, prediction) : null,
      labelForm(graph, id)));
}

// Shows the parts that add up to the log-odds of the predicted class against the runner-up. Each part's bar has
// the colour of the class that it favours.
function explanation(graph, { label, explanation: { against, parts, neighbors } }) {
  const largest = Math.max(...Object.values(parts).map(Math.abs), 1e-9);
  return html("div", { class: "explanation" },
    html("h4", {}, "Why ", classChip(label), " and not ", classChip(against)),
    html("div", { class: "rows" },
      Object.entries(parts).map(([part, score]) => [
        html("span", {}, PART_NAMES[part] ?? part),
        bar(Math.abs(score) / largest, colour(score < 0 ? against : label)),
        html("span", {}, signed(score)),
      ])),
    neighbors.length ? html("h4", {}, "The labels that counted most") : null,
    html("div", { class: "rows" },
      neighbors.slice(0, 3).map((one) => [link(graph, one.id), classChip(one.label), html("span", {}, signed(one.score))])));
}

function labelForm(graph, id) {
  const input = html("input", { list: "labels", placeholder: "True label", "aria-label": `The label of ${id}`, required: "" });
  const problem = html("p", { class: "error", role: "alert" });
  async function onsubmit(event) {
    event.preventDefault();
    try {
      await request(`/${graph}/labels`, { labels: [{ id, label: input.value }] });
    } catch (error) {
      return show(problem, error.message);
    }
    show(byId("labelled"), `${id} is now labelled ${input.value}.`);
    input.closest("li")?.remove();
    if (latestLookUp?.id === id) lookUp(graph, id);
  }
  return html("form", { onsubmit }, html("div", { class: "field" }, input, html("button", { class: "quiet" }, "Label")), problem);
}

export function showUncertain(graph, nodes) {
  const list = byId("uncertain");
  // The list is not updated while the pointer or the focus is in one of its forms, or the wrong node could be labelled.
  if (list.querySelector("li form:hover, li form:focus-within")) return;
  show(list, nodes.length ? null : html("li", { class: "blank" }, "No node is waiting for a label."),
    nodes.map(({ id, prediction }) =>
      html("li", {}, link(graph, id), classChip(prediction?.label ?? "–"), html("span", {}, percent(prediction?.confidence)), labelForm(graph, id))));
}
