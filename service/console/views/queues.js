// The two lists that an analyst works through: the review queue, and the alerts. Each stands beside the card of the
// node that the address names, and a label moves on to the next node.

import { h } from "../dom.js";
import { count, number, percent } from "../format.js";
import { labelKeys, undo } from "../labelling.js";
import { loadNode, loadedNode, nodeCard } from "../node-card.js";
import { blank, button, chip, classSelect, link, nodeLink, select } from "../parts.js";
import { request, route } from "../service.js";
import { adjust, go, here, href, keepFresh, loaded, state } from "../state.js";

const BATCH = 20; // rows that are fetched at once; few, so that the next ones are ranked with what these have taught
const REFILL_AT = 5; // rows that are left
const MAX_LIMIT = 1000; // of a review query
const ALERTS = 200; // the newest that have no label
const NONE_WAITING = "No node is waiting for a label.";
const ORDERS = {
  margin: { title: "Closest calls", hint: "Labelling these teaches the model most.", empty: NONE_WAITING },
  risk: { title: "Riskiest", hint: "Unlabelled nodes by their probability of one class.", empty: NONE_WAITING },
  suspect: { title: "Suspect labels", hint: "Labels that the rest of the graph speaks against.", empty: "No labels yet." },
};

const listName = (place) => href({ ...place, node: null });
const rowsOf = (graph, place) => loaded(graph, listName(place)).value ?? [];
const distinct = (rows) => [...new Map(rows.map((row) => [row.id, row])).values()];

// Returns the rows after the selected one that haven't got a label in this tab.
function rowsAhead(graph, place) {
  const rows = rowsOf(graph, place);
  return rows.slice(rows.findIndex(({ id }) => id === place.node) + 1).filter(({ id }) => !graph.given.has(id));
}

// Returns a view. `list.load` keeps the rows fresh, and its other functions draw the parts that differ.
function queue(title, list) {
  function move(graph, step) {
    const place = here();
    const rows = rowsOf(graph, place);
    const row = rows[rows.findIndex(({ id }) => id === place.node) + step];
    if (row) adjust({ node: row.id });
  }
  const moveOn = (graph) => () => adjust({ node: rowsAhead(graph, here())[0]?.id });

  return {
    title,

    async load(graph, place) {
      await Promise.all([list.load(graph, place), place.node && loadNode(graph, place.node)]);
      const next = rowsAhead(graph, place)[0];
      if (!next || href(here()) !== href(place)) return;
      if (!place.node) adjust({ node: next.id });
      else if (!loadedNode(graph, next.id).value) await loadNode(graph, next.id); // so that it shows at once
    },

    keys: (graph, place) => ({
      j: () => move(graph, 1),
      k: () => move(graph, -1),
      ...list.keys?.(graph, place),
      ...labelKeys(graph, loadedNode(graph, place.node).value, moveOn(graph)),
    }),

    draw(graph, place) {
      const { value: rows, error } = loaded(graph, listName(place));
      const selected = rows?.find(({ id }) => id === place.node);
      const heading = selected && list.heading?.(selected);
      const finished = rows && !rowsAhead(graph, place).length;
      const actions = h("div", { class: "actions" },
        graph.undo.length > 0 && state.access.write && button("Undo", () => undo(graph), "u"),
        button("Previous", () => move(graph, -1), "k"),
        button("Next", () => move(graph, 1), "j"));
      const row = (one) => h("li", { key: one.id, "data-done": graph.given.has(one.id) },
        link({ ...place, node: one.id }, [
          h("bdi", {}, one.id),
          graph.given.has(one.id)
            ? [h("span", {}, "✓"), h("small", {}, chip(graph.given.get(one.id)))]
            : list.summary(one, place),
        ], one === selected));
      return [
        h("div", { class: "controls" }, list.controls(graph, place)),
        h("div", { class: "bench" },
          place.node
            ? nodeCard(graph, place.node, { heading, actions, onSaved: moveOn(graph) })
            : h("div", { class: "card" }, blank(error ?? (finished ? list.empty(graph, place) : "Loading…"))),
          rows?.length > 0 && h("ol", { class: "card rows", "aria-label": title }, rows.map(row))),
      ];
    },
  };
}

const orderOf = (place) => (Object.hasOwn(ORDERS, place.order) ? place.order : "margin");

function rankAgain(graph, place) {
  graph.replies.delete(listName(place));
  adjust({ node: null });
}

// The rows stay where they are, and more are added at the end when few are left.
export const review = queue("Review", {
  load(graph, place) {
    if (rowsAhead(graph, place).length >= REFILL_AT) return null;
    const { label, weight } = place;
    const order = orderOf(place);
    // Rows that were skipped come again, as do the suspects that were confirmed.
    const returning = rowsOf(graph, place).filter(({ id }) => order === "suspect" || !graph.given.has(id));
    const limit = Math.min(returning.length + BATCH, MAX_LIMIT);
    return keepFresh(graph, listName(place), async () => {
      const { nodes } = await request(route(graph, "/review", { order, label, weight, limit }));
      return distinct([...rowsOf(graph, place), ...nodes]);
    }, limit);
  },

  keys(graph, place) {
    const orders = Object.keys(ORDERS);
    const next = orders[(orders.indexOf(orderOf(place)) + 1) % orders.length];
    return { o: () => go({ view: "review", order: next }), r: () => rankAgain(graph, place) };
  },

  controls(graph, place) {
    const { features, quality: { positive } } = graph.status;
    const order = orderOf(place);
    const choose = (name) => (value) => go({ ...place, node: null, [name]: value });
    const anyClass = order === "risk" ? `Risk of ${positive ?? "the rarest class"}` : "Any class";
    const numeric = Object.keys(features ?? {}).filter((name) => features[name] === "number");
    const weights = numeric.map((name) => [name, `Times ${name}`]);
    return [
      h("nav", { class: "segments", "aria-label": "Order" },
        Object.entries(ORDERS).map(([name, { title }]) => link({ view: "review", order: name }, title, name === order)),
        h("kbd", {}, "o")),
      classSelect("Class to review", anyClass, place.label, choose("label")),
      order === "risk" && numeric.length > 0 &&
        select("Weight", [["", "Not weighted"], ...weights], place.weight, choose("weight")),
      h("span", { class: "muted hint" }, ORDERS[order].hint),
      button("Rank again", () => rankAgain(graph, place), "r"),
    ];
  },

  // Only a suspect has a label in the queue's reply.
  heading: ({ label, prediction }) => label != null && prediction?.confidence != null && h("p", { class: "notice" },
    "The queue's check of the label ", chip(label), " predicts ", chip(prediction.label),
    ` at ${percent(prediction.confidence)}. The scores and reasons below are from the model that has learned the label.`),

  summary({ label, prediction, priority }, place) {
    const share = orderOf(place) === "risk" ? priority : prediction?.confidence;
    const predicted = prediction?.label != null && chip(prediction.label);
    return [
      h("span", {}, place.weight ? number(+priority.toPrecision(4)) : percent(share)),
      h("small", {}, label != null && [chip(label), predicted && ", "], predicted && ["predicted ", predicted]),
    ];
  },

  empty: (graph, place) =>
    (rowsOf(graph, place).length ? "You have been through all of these." : ORDERS[orderOf(place)].empty),
});

// New alerts come in at the top. One whose node has been labelled elsewhere leaves, unless it is selected.
export const alerts = queue("Alerts", {
  load: (graph, place) => keepFresh(graph, listName(place), async () => {
    const reply = await request(route(graph, "/alerts", { last: ALERTS, unlabelled: true }));
    const kept = rowsOf(graph, place).filter(({ id }) => graph.given.has(id) || id === here().node);
    return distinct([...kept, ...reply.alerts]).sort((a, b) => parseInt(b.cursor) - parseInt(a.cursor));
  }),

  controls(graph, place) {
    const { watch } = graph.status.settings;
    const open = rowsOf(graph, place).filter(({ id }) => !graph.given.has(id)).length;
    return [
      h("b", {}, open < ALERTS ? `${count(open)} without a label` : `The newest ${ALERTS} without a label`),
      h("span", { class: "muted" }, watch
        ? `A node raises an alert when its probability of ${watch.label} passes ${percent(watch.above)}.`
        : "No class is watched."),
      link({ view: "quality", on: "probability" }, "Choose a threshold"),
    ];
  },

  heading: ({ probability, cause }) => h("p", { class: "notice" },
    `It raised an alert at ${percent(probability)}`,
    cause == null ? "." : [", in a search around the labelled node ", nodeLink(cause), "."]),

  summary: ({ probability, cause }) =>
    [h("span", {}, percent(probability)), cause != null && h("small", {}, "found near ", h("bdi", {}, cause))],

  empty: () => "No alert is waiting. New ones will appear here.",
});
