// Loads one node, and draws the card that the queues and the node's own page share: what it holds, its decision beside
// its present score, and the reasons for that.

import { h } from "./dom.js";
import { count, counted, featureValue, moment, percent, signed } from "./format.js";
import { labelBar } from "./labelling.js";
import { AGAINST, bar, blank, chip, colour, facts, FOR, nodeLink, table } from "./parts.js";
import { request, route } from "./service.js";
import { keepFresh, loaded } from "./state.js";

const TOP_CLASSES = 9; // as many as can have a key
const SHOWN_CLASSES = 3; // as many as a decision keeps
const SHOWN_NEIGHBORS = 5; // of an explanation, as many as it has reasons
const LEAST_SCORE = 0.005; // of a neighbour that is shown; less would read as 0.00
const SHOWN_LINKS = 12; // of one type; the node's page lists them all
const FEW_FEATURES = 30; // in a graph with no more, a node's missing ones are listed too
const PART_NAMES = {
  own_features: "Own features",
  neighbor_features: "Neighbours' features",
  neighbor_labels: "Neighbours' labels",
  prior: "Class sizes",
  trees: "Trees",
};

// Returns {error}, or as `value` the node's *details*: {node, neighborhood, prediction, warning}.
export const loadedNode = (graph, id) => loaded(graph, `node ${id}`);

export const loadNode = (graph, id) => keepFresh(graph, `node ${id}`, async () => {
  const [node, neighborhood, { predictions, warning }] = await Promise.all([
    request(route(graph, `/nodes/${encodeURIComponent(id)}`)),
    request(route(graph, "/neighborhood", { id })),
    // A node can be read and labelled while the graph has no working model.
    request(route(graph, "/predict"), { ids: [id], top_k: TOP_CLASSES, explain: true })
      .catch((error) => ({ warning: error.message })),
  ]);
  return { node, neighborhood, prediction: predictions?.[0], warning };
});

export const isEntity = (node) => node.kind != null || node.time == null;

// `heading` stands above the node's id, `actions` beside it, and `onSaved` is called when it has got a label.
export function nodeCard(graph, id, { heading, actions, onSaved } = {}) {
  const { value: details, error } = loadedNode(graph, id);
  return h("article", { class: "card node", "aria-label": "Node" },
    heading,
    h("div", { class: "title" }, h("h2", {}, actions ? nodeLink(id) : h("bdi", {}, id)), actions),
    !details ? blank(error ?? "Loading…") : [
      nodeFacts(details.node),
      labelBar(graph, details, onSaved),
      h("div", { class: "columns" },
        h("div", {}, texts(details.node), features(details.node, graph.status.features), links(details)),
        h("div", {}, scores(details), explanations(details))),
    ]);
}

const nodeFacts = (node) => facts([
  isEntity(node) && ["Kind", node.kind ?? "entity"],
  ["Label", chip(node.label)],
  node.label_source && ["From", node.label_source],
  // A label that was sent without a time is dated by the graph's clock, which need not be the time of day.
  node.label_time != null && ["Counts from", `${moment(node.label_time)} on the graph's clock`],
  node.time != null && ["Time", moment(node.time)],
  ["Neighbours", count(node.degree)],
]);

const section = (title, ...content) => h("section", { key: title, "aria-label": title }, h("h3", {}, title), content);

const texts = ({ text }) => text &&
  section("Text", table("pairs", null, Object.entries(text).map(([name, value]) =>
    [h("bdi", {}, name), h("p", { class: "text", dir: "auto" }, value)]), 2));

// A vector has no names, so it is shown as one value, or as the two lists of its sparse form.
function features(node, types) {
  const named = Object.keys(types ?? {}).filter((name) => types[name] !== "text");
  const missing = isEntity(node) || named.length > FEW_FEATURES ? [] : named.map((name) => [name, null]);
  const given = Array.isArray(node.features) ? [["vector", node.features]] : Object.entries(node.features ?? {});
  const pairs = [...new Map([...missing, ...given])];
  return pairs.length > 0 && section("Features", table("pairs", null, pairs.map(([name, value]) =>
    [h("bdi", {}, name), h("bdi", {}, featureValue(value, types?.[name]))]), 2));
}

// Lists the node's links by type, and then its other neighbours. Those that the model samples show their labels.
function links({ node, neighborhood }) {
  const known = new Map(neighborhood.nodes.map((one) => [one.id, one]));
  const groups = Object.entries(node.links);
  const linked = new Set(Object.values(node.links).flat());
  const others = node.neighbors.filter((id) => !linked.has(id));
  if (others.length && !isEntity(node)) groups.push([groups.length ? "other neighbours" : "neighbours", others]);
  function end(id) {
    const { label, degree } = known.get(id) ?? {};
    return h("li", { key: id },
      nodeLink(id), label != null && chip(label), degree > 1 && h("small", {}, counted(degree, "neighbour")));
  }
  return groups.length > 0 && section("Links", table("pairs", null, groups.map(([type, ids]) => [
    h("bdi", {}, type),
    h("ul", {}, ids.slice(0, SHOWN_LINKS).map(end), ids.length > SHOWN_LINKS && h("li", {}, "…")),
  ]), 2));
}

function scores({ node, prediction, warning }) {
  const { decision } = node;
  const top = (answer) => answer.top.slice(0, SHOWN_CLASSES).map(({ label, probability }) =>
    h("div", { class: "score" }, chip(label), h("span", {}, percent(probability)), bar(probability, colour(label))));
  return h("div", { class: "beside" },
    section("Now", warning || !prediction?.top ? h("p", { class: "muted" }, warning) : top(prediction)),
    !isEntity(node) && section("On arrival",
      decision?.confidence == null ? h("p", { class: "muted" }, "It got no score when it arrived.") : top(decision),
      decision?.time != null && h("small", {}, `${moment(decision.time)}, model ${decision.model}`)));
}

// Shows what adds up to the log-odds of a class against the runner-up. A bar has the colour of the side it favours.
// Without any reasons, it shows the explanation's coarser parts.
function explanation(title, answer) {
  if (!answer?.explanation) return null;
  const { against, parts = {}, reasons = [], remainder, neighbors = [] } = answer.explanation;
  const voters = neighbors.filter(({ score }) => Math.abs(score) >= LEAST_SCORE).slice(0, SHOWN_NEIGHBORS);
  const largest = Math.max(...[...reasons, ...voters].map(({ score }) => Math.abs(score)), Number.MIN_VALUE);
  const row = (text, score) =>
    [text, [bar(Math.abs(score) / largest, score < 0 ? AGAINST : FOR), h("span", {}, signed(score))]];
  const side = (label) => chip(label, null, label === answer.label ? FOR : label === against ? AGAINST : "var(--faint)");
  const via = (one) => one.via != null && h("small", {}, "via ", nodeLink(one.via));
  const rest = reasons.length ? [["Class sizes and all else", remainder]] : Object.entries(parts);
  return h("section", { class: "explanation", "aria-label": title },
    h("h3", {}, `${title} `, side(answer.label), " and not ", side(against)),
    table("reasons", null, reasons.map(({ sentence, score }) => row(h("bdi", {}, sentence), score))),
    facts(rest.map(([part, score]) => [PART_NAMES[part] ?? part, signed(score)])),
    voters.length > 0 && [
      h("h3", {}, "The labels that counted most"),
      table("voters", null, voters.map((one) => row([nodeLink(one.id), side(one.label), via(one)], one.score)),
        1, voters.map(({ id }) => id)),
    ]);
}

// An entity's reasons are folded away, since the labels of its nodes say more.
function explanations({ node, prediction }) {
  const folded = (summary, content) => content && h("details", { key: summary }, h("summary", {}, summary), content);
  const present = explanation("Why", prediction);
  return [
    isEntity(node) ? folded("The reasons", present) : present,
    folded("The reasons on arrival", explanation("Why it was", node.decision)),
  ];
}
