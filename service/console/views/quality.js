// What each threshold would have caught, as a chart with a slider, and which classes are mistaken for which.

import { chart } from "../chart.js";
import { h } from "../dom.js";
import { count, percent } from "../format.js";
import { bar, blank, button, card, chip, colour, link, table } from "../parts.js";
import { route } from "../service.js";
import { adjust, state, write } from "../state.js";

const FEW_CLASSES = 5; // among more, the rarest is seldom the one that matters
const TICK_EVERY = 4; // cut-offs, which leaves room for their text on a phone
const USUAL_CUT_OFFS = { probability: 0.5, confidence: 0.9 }; // where the slider starts
const COLOURS = { share: "var(--muted)", precision: "var(--accent)", recall: "var(--good)" };

// Says why a graph has no figures on arrival, and how to get an estimate without them.
export const unscored = () => blank(
  "No label has come yet for a node that got a prediction on arrival. Nodes that were loaded before the first labels " +
  "got none. To estimate the accuracy, check a random sample: fill in the sheet of ",
  h("code", {}, "ocgl predict --sample 200 --for-review"), ", and give it to ", h("code", {}, "ocgl label"), ".");

// Whether one class stands out, so that its own figures come first.
export const hasRareClass = ({ quality, classes, settings }) =>
  quality.positive != null && (classes.length <= FEW_CLASSES || settings.watch != null);

export const quality = {
  title: "Quality",
  draw: (graph, place) => h("div", { class: "grid" },
    card("Thresholds", `on the last ${count(graph.status.quality.recent.scored)} predictions that have labels`,
      thresholds(graph, place)),
    card("Confusions", "the commonest recent mistakes", confusions(graph.status.quality))),
};

function thresholds(graph, place) {
  const { quality: { positive, thresholds: lists }, settings: { watch } } = graph.status;
  const on = Object.hasOwn(lists, place.on) ? place.on : hasRareClass(graph.status) ? "probability" : "confidence";
  const choice = h("nav", { class: "segments", "aria-label": "The threshold is on" },
    link({ view: "quality", on: "probability" }, `Probability of ${positive ?? "a class"}`, on === "probability"),
    link({ view: "quality", on: "confidence" }, "Confidence", on === "confidence"));
  const cuts = lists[on];
  if (!cuts.length) return [choice, unscored()];

  const wanted = parseFloat(place.above) || (on === "probability" && watch?.above) || USUAL_CUT_OFFS[on];
  const [chosen] = cuts.toSorted((a, b) => Math.abs(a.above - wanted) - Math.abs(b.above - wanted));
  const x = (cut) => cuts.indexOf(cut) / (cuts.length - 1);
  const points = (name) => cuts.filter((cut) => cut[name] != null).map((cut) => ({ x: x(cut), y: cut[name] }));
  const lines = Object.keys(COLOURS).map((name) => ({ colour: COLOURS[name], points: points(name) }));
  const ticks = cuts
    .filter((cut, index) => index % TICK_EVERY === 0)
    .map((cut) => [x(cut), `${+(100 * cut.above).toFixed(1)}%`]);
  const meanings = on === "probability"
    ? {
      share: ["Flagged", "of these labelled nodes"],
      precision: ["Precision", `of those are ${positive}`],
      recall: ["Recall", `of the labelled ${positive} is caught`],
    }
    : {
      share: ["Accepted", "of these labelled nodes"],
      precision: ["Precision", "of those are right"],
      recall: ["Recall", "of the right ones are accepted"],
    };
  return [
    choice,
    chart("The share, precision and recall past each threshold", lines, ticks, x(chosen)),
    h("input", {
      type: "range", min: 0, max: cuts.length - 1, value: cuts.indexOf(chosen),
      "aria-label": "Threshold", "aria-valuetext": percent(chosen.above),
      oninput: (event) => adjust({ on, above: cuts[event.target.value].above }),
    }),
    h("dl", { class: "readout" },
      h("div", {}, h("dt", {}, "Threshold"), h("dd", {}, percent(chosen.above)), h("dd", {}, "or more")),
      Object.entries(meanings).map(([name, [title, meaning]]) => h("div", { style: { "border-color": COLOURS[name] } },
        h("dt", {}, title), h("dd", {}, percent(chosen[name])), h("dd", {}, meaning)))),
    on === "probability" && watching(graph, { label: positive, above: chosen.above }),
  ];
}

function watching(graph, watch) {
  const describe = ({ label, above }) => `${label} above ${percent(above)}`;
  const present = graph.status.settings.watch;
  const set = () => write(graph, "The threshold", [route(graph, ""), { watch }, "PATCH"],
    () => `Alerts are now raised for ${describe(watch)}.`);
  return h("div", { class: "title" },
    h("span", { class: "muted" }, present ? `Alerts are raised for ${describe(present)}.` : "No alerts are raised."),
    state.access.write && present?.above !== watch.above && button(`Alert on ${describe(watch)}`, set));
}

function confusions({ confusions: pairs }) {
  if (!pairs.length) return blank("No recent prediction is known to be wrong.");
  return table("confusions", ["True label", "Predicted as", "Nodes"], pairs.map(({ label, predicted, count: nodes }) =>
    [chip(label), chip(predicted), [bar(nodes / pairs[0].count, colour(label)), h("span", {}, count(nodes))]]), 2);
}
