// The model that answers, and beside it any challenger, which can be promoted.

import { h } from "../dom.js";
import { count, percent } from "../format.js";
import { card, flag, table } from "../parts.js";
import { curl, route } from "../service.js";
import { state, write } from "../state.js";

const VERDICTS = {
  better: "The challenger is better, by a paired test on the log loss.",
  worse: "The challenger is worse, by a paired test on the log loss.",
  undecided: "Undecided: the labels so far show no clear difference.",
};
const SETTINGS = ["Learner", "Options", "Ignores", "Fan-out", "Seed"]; // the rows that are marked where they differ

export const models = {
  title: "Models",
  badge: (status) => status.challenger?.verdict === "better" && flag("better", true),

  draw(graph) {
    const { settings, members, quality, challenger } = graph.status;
    const columns = [describe(settings, members, challenger?.champion ?? quality)];
    if (challenger) columns.push(describe(settings.challenger, challenger.members, challenger.quality));
    const rows = Object.keys(columns[0]).map((name) => {
      const [first, second] = columns.map((column) => column[name]);
      if (!challenger) return [name, first];
      return [name, first, SETTINGS.includes(name) && first !== second ? h("b", {}, second) : second];
    });
    if (challenger) {
      const losses = ["champion", "challenger"].map((role) => challenger.log_loss?.[role].toFixed(4) ?? "–");
      rows.push(["Log loss (lower is better)", ...losses]);
    }
    return h("div", { class: "grid" },
      card("Models", challenger && "scored on the same arrivals",
        table("models", ["", "Champion", "Challenger"].slice(0, columns.length + 1), rows, 3)),
      card("Challenger", null, challenger ? verdict(graph) : invitation(graph)));
  },
};

// Returns one model's column of the table, by the names of the rows.
const describe = ({ learner, options, fanout, seed, ignore }, members, { overall, positive }) => ({
  Learner: learner,
  Options: Object.entries(options).map(([name, value]) => `${name} ${JSON.stringify(value)}`).join(", ") || "–",
  Ignores: ignore.join(", ") || "–",
  "Fan-out": String(fanout),
  Seed: String(seed),
  Weights: members.map((member) => `${member.learner} ${member.weight.toFixed(2)}`).join(", ") || "–",
  "Scored predictions": count(overall.scored),
  Accuracy: percent(overall.accuracy),
  "Balanced accuracy": percent(overall.balanced_accuracy),
  "Average precision": overall.average_precision == null ? "–" : `${percent(overall.average_precision)} of ${positive}`,
  "ROC AUC": percent(overall.roc_auc),
  "Calibration error": percent(overall.calibration_error),
});

function verdict(graph) {
  const { verdict: word, relearning, error } = graph.status.challenger;
  function promote() {
    if (!confirm(`Let the challenger answer from now on? ${VERDICTS[word]}`)) return;
    write(graph, "The promotion", [route(graph, "/promote"), {}],
      () => "The models are swapped. Promote again to go back.");
  }
  return h("div", { class: "stack" },
    h("p", { class: "verdict", "data-verdict": word }, VERDICTS[word]),
    error && h("p", { class: "error" }, error),
    relearning != null && h("p", {}, "It is still learning the stored labels. ", h("progress", { value: relearning })),
    h("p", { class: "muted" }, "It scores every arrival, and never answers. Promoting swaps the two models at once."),
    state.access.write && h("p", {}, h("button", { class: "primary", onclick: promote }, "Promote")));
}

const invitation = (graph) => h("div", { class: "stack" },
  h("p", {},
    "A challenger is a second model with other settings. It scores every arrival and never answers, so you can ",
    "see whether a change helps before you make it. This starts one:"),
  h("pre", {}, curl("PATCH", route(graph, ""), '{"challenger": {"fanout": 20}}')));
