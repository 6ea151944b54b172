// The overview of a graph: its settings, size and write rate, and the quality of its predictions by time and class.

import { bar, byId, classChip, colour, count, duration, html, moment, percent, show, svg } from "./elements.js";

const MAX_CLASSES = 100; // only the largest classes are listed, which keeps the page quick
const RATE_WINDOW_SECONDS = 6; // the rates are averaged over a few polls, so that they don't flicker
const MARKED_DROP = 0.05; // a class is marked when its held-back accuracy is this far below its best
let samples = []; // the counts from the polls within that window

export function showOverview(graph, status, history) {
  showFacts(status);
  showHeld(graph, status.held);
  showTiles(status, writeRates(graph, history));
  showHistory(history.points);
  showClasses(status);
}

// Returns the nodes and the log entries per second over the latest polls, or null if they span too little time.
function writeRates(graph, { arrived, offset }) {
  const now = { graph, arrived, offset, time: performance.now() / 1000 };
  const kept = (old) => old.graph === graph && old.offset <= offset && now.time - old.time < RATE_WINDOW_SECONDS;
  samples = [...samples.filter(kept), now];
  const seconds = now.time - samples[0].time;
  if (seconds < 0.5) return null;
  return { nodes: (arrived - samples[0].arrived) / seconds, entries: (offset - samples[0].offset) / seconds };
}

// Shows the main settings, and a notice if the learner has failed or a new model is being learned.
function showFacts({ settings, clock, quality, relearning, error, members, challenger }) {
  const defaultLabel = settings.default_label;
  const facts = [
    ["Learner", settings.learner],
    members.length > 1 && ["Weights", members.map(({ learner, weight }) => `${learner} ${weight.toFixed(2)}`).join(", ")],
    challenger && ["Challenger", `${settings.challenger.learner}, ${challenger.verdict}`],
    ["Fan-out", String(settings.fanout)],
    ["Clock", moment(clock)],
    ["Nodes expire", settings.retention ? `after ${settings.retention}` : "never"],
    defaultLabel && ["Default label", `${defaultLabel.label} after ${defaultLabel.after}`],
    quality.label_delay && ["Median label delay", duration(quality.label_delay.median)],
  ];
  show(byId("facts"), facts.filter(Boolean).map(([name, value]) => html("span", {}, `${name} `, html("b", {}, value))));
  byId("failure").hidden = !error;
  show(byId("failure"), `${error} Writes are kept; change the graph's settings to learn again.`);
  byId("relearning").hidden = relearning == null;
  byId("relearning").querySelector("progress").value = relearning ?? 0;
}

function showHeld(graph, held) {
  byId("held").hidden = !held;
  show(byId("held"), html("span", {},
    `A jump of the clock or an import would have expired much of this graph, so ${count(held)} of its nodes are held. `,
    "Check the times that you send, and the retention. To let them go, send ",
    html("code", {}, `POST /v1/graphs/${graph}/resume`)));
}

function showTiles(status, rates) {
  const { recent, overall, positive } = status.quality;
  const lag = Math.max(status.offset - status.applied, 0);
  // Average precision is that of the rarest class. Among many classes that is seldom the one that matters, so the
  // calibration error is shown in its place.
  const thirdTile = positive == null || status.classes.length > 5
    ? ["Calibration error", percent(recent.calibration_error), "lower is better"]
    : ["Average precision", percent(recent.average_precision), `of ${positive} · AUC ${percent(recent.roc_auc)}`];
  const tiles = [
    ["Recent accuracy", percent(recent.accuracy), `${percent(overall.accuracy)} of all ${count(overall.scored)}`],
    ["Balanced accuracy", percent(recent.balanced_accuracy), `of the last ${count(recent.scored)}`],
    thirdTile,
    ["Nodes", count(status.nodes), `${count(status.edges)} edges`],
    ["Nodes a second", rates ? count(rates.nodes) : "–", rates ? `${rates.entries.toFixed(1)} writes a second` : ""],
    ["Lag", count(lag), `entries · ${status.workers} worker${status.workers === 1 ? "" : "s"}`],
  ];
  show(byId("tiles"), tiles.map(([name, value, detail]) =>
    html("div", { class: "card" }, html("dt", {}, name), html("dd", {}, value), html("dd", { title: detail }, detail))));
}

// Draws the accuracy on arrival against the number of predictions that have been scored.
function showHistory(points) {
  const box = byId("history");
  if (!points.length) {
    return show(box, html("p", { class: "blank" }, "No label has come yet for a node that got a prediction."));
  }
  const [width, height, left, right, top, bottom] = [box.clientWidth, box.clientHeight, 42, 8, 8, 24];
  const last = points.at(-1).scored;
  const x = (scored) => left + ((width - left - right) * scored) / last;
  const y = (share) => top + (height - top - bottom) * (1 - share);
  const line = [{ ...points[0], scored: 0 }, ...points].map((point) => `${x(point.scored)},${y(point.accuracy)}`).join(" ");
  show(box, svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": "Accuracy over the labels so far" },
    [0, 0.25, 0.5, 0.75, 1].map((share) => [
      svg("line", { class: "rule", x1: left, x2: width - right, y1: y(share), y2: y(share) }),
      svg("text", { x: left - 8, y: y(share) + 4, "text-anchor": "end" }, `${100 * share}%`),
    ]),
    svg("text", { x: left, y: height - 4 }, width > 480 ? moment(points[0].time) : ""),
    svg("text", { x: width - right, y: height - 4, "text-anchor": "end" }, `${count(last)} labels by ${moment(points.at(-1).time)}`),
    svg("polygon", { class: "area", points: `${x(0)},${y(0)} ${line} ${x(last)},${y(0)}` }),
    svg("polyline", { class: "line", points: line }),
    points.map((point) => svg("circle", { class: "point", cx: x(point.scored), cy: y(point.accuracy), r: 4 },
      svg("title", {}, `${percent(point.accuracy)} at ${count(point.scored)} labels, ${moment(point.time)}`)))));
}

function showClasses({ quality, class_sizes: sizes }) {
  const classes = quality.classes.map((one, index) => ({ ...one, size: sizes[index] })).sort((a, b) => b.size - a.size);
  show(byId("class-count"), classes.length > MAX_CLASSES ? `the largest ${MAX_CLASSES} of ${count(classes.length)}` : `${classes.length} in all`);
  show(byId("labels"), classes.map(({ label }) => html("option", { value: String(label) })));
  show(byId("classes"), classes.slice(0, MAX_CLASSES).map(({ label, size, recent, held_back: now, best_held_back: best }) =>
    html("tr", {},
      html("td", {}, classChip(label)),
      html("td", {}, count(size)),
      html("td", {}, bar(recent.recall ?? 0, colour(label)), html("span", { class: "figure" }, percent(recent.recall))),
      html("td", {}, percent(recent.precision)),
      html("td", { class: "wide" },
        now != null && best - now >= MARKED_DROP ? html("small", { class: "error" }, `▼${(100 * (best - now)).toFixed(0)} `) : null,
        percent(now)))));
}
