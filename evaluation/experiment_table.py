"""Formats an experiment's rows as the text of a table, for both the terminal and the HTML report."""

from collections.abc import Sequence

from ocgl.evaluation.experiment import Row

_HEADINGS = {
    "aa": "AA",  # average accuracy
    "af": "AF",  # average forgetting
    "aaa": "AAA",  # average anytime accuracy
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced",
    "auc": "ROC AUC",
    "calibration_error": "Calibration error",
}
_SEA_ER_HEADINGS = {"aa": "ATP", "af": "ATF"}  # that paper's names for the same two scores


def cell(row: Row, score: str) -> str:
    """Returns one score as text: its mean, followed by its deviation if there were several seeds."""
    if row[score] is None:
        return "–"
    deviation = row["deviation"][score]
    return f"{row[score]:z.1f}" + ("" if deviation is None else f" ± {deviation:.1f}")


def headings(rows: Sequence[Row]) -> dict[str, str]:
    """Returns the heading of each score that any row has."""
    names = _HEADINGS | (_SEA_ER_HEADINGS if rows[0]["settings"]["protocol"] == "task" else {})
    return {score: name for score, name in names.items() if any(row[score] is not None for row in rows)}


def table(rows: Sequence[Row]) -> list[list[str]]:
    """Returns the cells line by line, starting with the headings. A score that no row has is left out."""
    scores = headings(rows)
    lines = [["Learner", "Batch", *scores.values()]]
    for row in rows:
        batch = str(row["settings"]["batch_size"] or "–")
        lines.append([row["learner"], batch, *(cell(row, score) for score in scores)])
    return lines


def caption(rows: Sequence[Row]) -> str:
    """Returns the sentences that say how the table's scores were obtained."""
    # A method that trains on whole tasks has no fan-out or validation interval, so another row is preferred.
    first = next((row["settings"] for row in rows if row["settings"]["batch_size"]), rows[0]["settings"])
    seeds = "one seed" if first["seeds"] == 1 else f"mean ± deviation over {first['seeds']} seeds"
    text = f"{first['dataset']}, {first['protocol']} protocol, {first['order']} order; percent, {seeds}."
    if first["batch_size"]:
        text += f" Batches have fan-out {first['fanout']}."
    if first["anytime_every"] > 1 and any(row["aaa"] is not None for row in rows):
        text += f" AAA is from every {first['anytime_every']} batches, not from each."
    if any(row["settings"]["tuned"] for row in rows):
        limit = first["tune_limit"]
        text += f" Tuned on {limit} points of each grid." if limit else " Tuned on whole grids."
    return text + backbones_note(rows)


def backbones_note(rows: Sequence[Row]) -> str:
    """Returns a sentence for each backbone that the rows' options name, each after a space."""
    users: dict[str, dict[str, None]] = {}  # each backbone's learners, in order and without repeats
    for row in rows:
        if backbone := row["settings"]["options"].get("backbone"):
            users.setdefault(backbone, {})[row["learner"]] = None
    return "".join(f" Backbone of {', '.join(learners)}: {backbone}." for backbone, learners in users.items())
