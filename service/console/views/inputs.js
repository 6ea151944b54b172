// How the recent arrivals differ from earlier ones, which needs no labels, and the changes that labels have confirmed.

import { h } from "../dom.js";
import { count, moment, number, percent } from "../format.js";
import { bar, blank, card, chip, flag, table } from "../parts.js";

const KINDS = { features: "feature", texts: "text", links: "link" };
const FULL_BAR = 2; // a drift score; 1 is a clear change

export const inputs = {
  title: "Inputs",
  badge: (status) => status.inputs.drifting.length > 0 && flag(status.inputs.drifting.length),
  draw: ({ status }) => h("div", { class: "grid" },
    card("Inputs", "the recent arrivals against earlier ones", driftingInputs(status.inputs)),
    h("div", { class: "stack" },
      card("Predicted classes", "their shares of the arrivals", predictedClasses(status.inputs.classes)),
      status.drift.changes.length > 0 &&
        card("Changes that labels confirm", `${count(status.drift.set_aside)} earlier labels are set aside`,
          changes(status.drift)))),
};

function driftingInputs(report) {
  const all = Object.entries(KINDS)
    .flatMap(([group, kind]) => Object.entries(report[group]).map(([name, figures]) => ({ name, kind, ...figures })))
    .sort((a, b) => b.drift - a.drift);
  if (!all.length) return blank("This graph has no named features, texts or link types to follow.");
  const rows = all.map(({ name, kind, missing, earlier_missing: earlier, drift }) => [
    [
      h("bdi", {}, name), " ", h("small", {}, kind),
      drift >= 1 && flag("drifting"),
      report.written_back.includes(name) && flag("written back"),
    ],
    percent(earlier),
    percent(missing),
    [
      bar(Math.min(drift / FULL_BAR, 1), drift >= 1 ? "var(--bad)" : "var(--faint)"),
      h("span", {}, drift?.toFixed(1) ?? "–"),
    ],
  ]);
  return [
    table("inputs", ["Name", "Missing earlier", "Missing now", "Drift"], rows),
    h("p", { class: "muted" },
      "Scores begin after 1,000 arrivals, and 1 or more is a clear change: check what sends that input. ",
      report.written_back.length > 0 &&
        "A feature that is written back seems to be set after the outcome, so the model should ignore it."),
  ];
}

function predictedClasses(classes) {
  if (!classes.some(({ share }) => share != null)) return blank("Too few nodes have got a prediction yet.");
  const rows = classes
    .toSorted((a, b) => b.share - a.share)
    .map((one) => [chip(one.label), percent(one.earlier_share), percent(one.share)]);
  return h("div", { class: "scroll", tabindex: 0 }, table("shares", ["Class", "Earlier", "Now"], rows));
}

const changes = (drift) => table("changes", null, drift.changes.map(({ kind, time, classes, feature, factor }) => [
  kind === "unit" ? `${feature} was multiplied by about ${number(factor)}` : `A new meaning of ${classes.join(", ")}`,
  moment(time),
]));
