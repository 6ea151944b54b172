"""Prints the papers' tables with our results beside theirs: `python -m benchmarks.papers [TABLE ...]`.

Every run is saved under `--runs`, so the command can be stopped and started again.
"""

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import markdown
from benchmarks.papers_published import PUBLISHED
from ocgl.cli.evaluate import SAVED_RUNS
from ocgl.evaluation.experiment_table import cell
from ocgl.evaluation.presets import PRESETS
from ocgl.evaluation.runner import TrialRunner
from ocgl.evaluation.studies import expansion, studies
from ocgl.streams.datasets.loading import load
from ocgl.streams.stream import Stream

ABLATIONS = {
    "2 layers of 256": "ocgl-1",
    "512 units": "ocgl-11",
    "128 units": "ocgl-12",
    "1 layer": "ocgl-13",
    "3 layers": "ocgl-14",
    "MLP": "ocgl-15",
}


def prepared(preset, arguments, **changes):
    """Return a preset's experiment with the command's options applied, and a runner for it."""
    experiment = replace(PRESETS[preset], seeds=arguments.seeds, tune_limit=12, **changes)
    if arguments.batch_size and experiment.protocol == "class":
        experiment = replace(experiment, batch_sizes=[arguments.batch_size])
    if experiment.anytime_every:
        experiment = replace(experiment, anytime_every=arguments.anytime_every)
    if arguments.learner:
        experiment = experiment.with_learners(arguments.learner)
    return experiment, TrialRunner(load(experiment.dataset), arguments.device, arguments.runs, arguments.jobs)


def compared(preset, arguments):
    """Print a preset's table for each of its batch sizes, with the published scores beside ours."""
    experiment, runner = prepared(preset, arguments)
    rows, by_task = experiment.rows(runner), experiment.protocol == "task"
    scores = {"aa": "ATP", "af": "ATF"} if by_task else {"aa": "AA", "aaa": "AAA", "af": "AF"}
    headings = [heading for name in scores.values() for heading in (name, "paper")]
    for size in experiment.batch_sizes:
        print(f"\n{preset}, batches of {size}")
        markdown.head("Learner", *headings, *(["Chosen"] if experiment.tune else []))
        published = PUBLISHED[preset, None if by_task else size]
        for row in rows:
            if (settings := row["settings"])["batch_size"] in (size, None):
                theirs = dict(zip(scores, published.get(row["learner"], ()), strict=False))
                cells = [text for score in scores for text in (cell(row, score), theirs.get(score, ""))]
                chosen = ", ".join(f"{name} {settings['options'][name]:g}" for name in settings["tuned"])
                markdown.row(row["learner"], *cells, *([chosen] if experiment.tune else []))


def ablations(arguments):
    """Print the ablations of Appendix F, on Cora. Only the methods that train the network have a row."""
    learners = arguments.learner or ["bare", "er", "ewc", "agem", "lwf", "mas", "twp"]
    lines = {}
    for preset in ABLATIONS.values():
        experiment, runner = prepared(preset, arguments, dataset="cora", anytime_every=0)
        for row in experiment.with_learners(learners).rows(runner):
            lines.setdefault((row["learner"], row["settings"]["batch_size"]), []).append(cell(row, "aa"))
    markdown.head("Learner", "Batch", *ABLATIONS)
    for names, cells in lines.items():
        markdown.row(*names, *cells)


def figures(arguments):
    """Print the numbers behind OCGL's neighbourhood expansion and SEA-ER's figures."""
    found = expansion(Stream(load("amazon-computers")), 50, 5)
    markdown.head("Fan-out", "Mean (most)", "Hop 1", "Hop 2", "Hop 3")
    for fanout, counts in found["fanouts"].items():
        for kind, by_batch in counts.items():
            hops = [f"{hop.mean():,.0f} ({hop.max():,})" for hop in np.transpose(by_batch)]
            markdown.row(fanout, kind, *hops)
    for name, values in studies(*prepared("sea-er-cora", arguments)).items():
        if name != "expansion":
            print(name, {key: np.round(numbers, 2).tolist() for key, numbers in values.items()})


def main():
    others = {"ablations": ablations, "figures": figures}
    tables = [*dict.fromkeys(preset for preset, _ in PUBLISHED), *others]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=tables, help=", ".join(tables))
    parser.add_argument("--learner", action="append", help="only these rows")
    parser.add_argument("--batch-size", type=int, help="only this one of a table's two")
    parser.add_argument("--anytime-every", type=int, default=1, help="batches between validations")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--runs", type=Path, default=SAVED_RUNS.expanduser())
    arguments = parser.parse_args()
    for table in arguments.tables:
        others.get(table, partial(compared, table))(arguments)


if __name__ == "__main__":
    main()
