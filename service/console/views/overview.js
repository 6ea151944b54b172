// The overview of a graph: its settings, size and write rate, and the quality of its predictions by time and class.

import { chart } from "../chart.js";
import { h } from "../dom.js";
import { count, counted, duration, moment, percent } from "../format.js";
import { bar, blank, card, chip, colour, facts, table, tiles } from "../parts.js";
import { request, route } from "../service.js";
import { keepFresh, loaded } from "../state.js";
import { hasRareClass, unscored } from "./quality.js";

const RATE_WINDOW_SECONDS = 6; // the rates are averaged over a few polls, so that they don't flicker
const MARKED_DROP = 0.05; // a class is marked when its held-back accuracy is this far below its best

export const overview = {
  title: "Overview",

  async load(graph) {
    await keepFresh(graph, "history", () => request(route(graph, "/history")));
    const { arrived, offset } = loaded(graph, "history").value ?? {};
    const time = performance.now() / 1000;
    const kept = graph.counts.filter((old) => old.offset <= offset && time - old.time < RATE_WINDOW_SECONDS);
    graph.counts = [...kept, { arrived, offset, time }];
  },

  draw: (graph) => [
    settings(graph.status),
    figures(graph.status, writeRates(graph.counts)),
    h("div", { class: "grid" },
      card("Accuracy on arrival", "each prediction is scored when its label comes",
        history(loaded(graph, "history").value)),
      card("Classes", `${count(graph.status.classes.length)} in all, with ${counted(graph.status.labelled, "label")}`,
        classes(graph.status))),
  ],
};

// Returns the nodes and the log entries per second over the latest polls, or null if they span too little time.
function writeRates(counts) {
  const [first, last] = [counts[0], counts.at(-1)];
  const seconds = last?.time - first?.time;
  if (!(seconds > 0.5)) return null;
  return { nodes: (last.arrived - first.arrived) / seconds, entries: (last.offset - first.offset) / seconds };
}

const settings = ({ settings: { learner, retention, default_label: byDefault, watch }, clock, quality }) => facts([
  ["Learner", learner],
  ["Clock", moment(clock)],
  ["Nodes expire", retention ? `after ${retention}` : "never"],
  byDefault && ["Default label", `${byDefault.label} after ${byDefault.after}`],
  watch && ["Alerts", `${watch.label} above ${percent(watch.above)}`],
  quality.label_delay && ["Median label delay", duration(quality.label_delay.median)],
]);

function figures(status, rates) {
  const { recent, overall, positive } = status.quality;
  return tiles([
    ["Recent accuracy", percent(recent.accuracy), `${percent(overall.accuracy)} of all ${count(overall.scored)}`],
    ["Balanced accuracy", percent(recent.balanced_accuracy), `of the last ${count(recent.scored)}`],
    hasRareClass(status)
      ? ["Average precision", percent(recent.average_precision), `of ${positive} · AUC ${percent(recent.roc_auc)}`]
      : ["Calibration error", percent(recent.calibration_error), "lower is better"],
    ["Nodes", count(status.nodes), counted(status.edges, "edge")],
    ["Nodes a second", rates ? count(rates.nodes) : "–", rates && `${rates.entries.toFixed(1)} writes a second`],
    ["Lag", count(Math.max(status.offset - status.applied, 0)), `entries · ${counted(status.workers, "worker")}`],
  ]);
}

// Draws the accuracy on arrival against the number of predictions that have been scored.
function history(reply) {
  if (!reply) return blank("Loading…");
  if (!reply.points.length) return unscored();
  const last = reply.points.at(-1);
  const position = ({ scored, time }) => `${count(scored)} labels by ${moment(time)}`;
  const points = reply.points.map(({ scored, accuracy, time }) =>
    ({ x: scored / last.scored, y: accuracy, title: `${percent(accuracy)} at ${position({ scored, time })}` }));
  const line = { colour: "var(--accent)", points: [{ x: 0, y: points[0].y }, ...points] };
  return chart("Accuracy over the labels so far", [line], [[0, "0"], [1, position(last)]]);
}

function classes({ quality, class_sizes: sizes }) {
  if (!sizes.length) return blank("No node has a label yet.");
  const heading = (name, title) => h("span", { title }, name);
  const headings = [
    "Class",
    "Labels",
    heading("Recall", "The share of its recent nodes that were predicted right"),
    heading("Precision", "The share of its recent predictions that were right"),
    heading("Held back", "Its accuracy now on labels that are left out, and how far that is below its best"),
  ];
  const bySize = quality.classes.map((one, place) => ({ ...one, size: sizes[place] })).sort((a, b) => b.size - a.size);
  const rows = bySize.map(({ label, size, recent, held_back: now, best_held_back: best }) => [
    chip(label),
    count(size),
    [bar(recent.recall ?? 0, colour(label)), h("span", {}, percent(recent.recall))],
    percent(recent.precision),
    [
      now != null && best - now >= MARKED_DROP && h("small", { class: "error" }, `▼${count(100 * (best - now))} `),
      percent(now),
    ],
  ]);
  return [
    h("div", { class: "scroll", tabindex: 0 }, table("classes", headings, rows)),
    h("p", { class: "muted" }, "“Held back” is measured on the labelled nodes. If those came from the review queue, " +
      "they are the hardest, and it is far below the accuracy on the rest."),
  ];
}
