"""The evaluator's training loops, tuning, saved runs and presets."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from ocgl.evaluation import runner
from ocgl.evaluation.by_task import TaskSeaEROptions, TaskTrainer
from ocgl.evaluation.experiment import Experiment
from ocgl.evaluation.methods import run
from ocgl.evaluation.presets import PRESETS
from ocgl.evaluation.runner import TrialRunner
from ocgl.evaluation.trial import Trial
from ocgl.evaluation.tuning import candidates, tuned, tuning_tasks
from ocgl.streams.datasets.loading import load
from ocgl.streams.datasets.synthetic import synthetic
from ocgl.streams.stream import TEST, TRAIN, VALIDATION

SMALL = {"hidden": 16}


@pytest.fixture(scope="module")
def graph():
    return synthetic(900, 16, classes=6)


def test_fine_tuning_forgets_and_replay_forgets_less(graph):
    bare, er = (run(graph, Trial(name, SMALL | {"passes": 5}, batch_size=30)) for name in ("bare", "er"))
    assert bare["af"] < -60
    assert er["aa"] > bare["aa"] + 20
    assert [[value is None for value in row] for row in er["matrix"]] == np.triu(np.ones((3, 3)), 1).tolist()
    assert len(er["anytime"]["nodes"]) == sum(-(-len(task) // 30) for task in Trial().stream(graph).tasks)


def test_validating_less_often_changes_no_other_score(graph):
    each, fifth = (run(graph, Trial("er", SMALL, anytime_every=every)) for every in (1, 5))
    assert fifth["anytime"]["tasks"] == each["anytime"]["tasks"][4::5]
    assert fifth["matrix"] == each["matrix"]


@pytest.mark.parametrize(("learner", "protocol"), [("er", "class"), ("sea-er", "task"), ("joint", "class")])
def test_no_held_out_label_is_learned_and_tuning_reads_no_test_label(graph, learner, protocol):
    trial = Trial(learner, SMALL | ({} if learner == "er" else {"epochs": 10}), protocol, tuning_tasks=2)
    stream, method = trial.stream(graph), runner.method_of(trial)
    before = method.run(stream, trial, torch.device("cpu"))
    for part, changed in ((TEST, lambda score: score), (VALIDATION, lambda score: 100 - score)):
        labels = np.where(stream.split == part, graph.labels ^ 1, graph.labels)  # the task's other class
        stream.dataset = replace(graph, labels=labels)
        after = method.run(stream, trial, torch.device("cpu"))
        if part == TEST or protocol == "task":
            assert after["aa"] == pytest.approx(changed(before["aa"]))


@pytest.mark.parametrize("backbone", ["sage", "gcn", "gat"])
def test_the_task_loop_grows_the_graph_and_keeps_a_twentieth_of_each_task(backbone):
    trial, graph = Trial("sea-er", protocol="task"), synthetic(900, 16, classes=7)
    stream = trial.stream(graph)
    trainer = TaskTrainer(
        stream, trial, TaskSeaEROptions(backbone=backbone, hidden=16, epochs=30), torch.device("cpu")
    )
    assert [set(graph.labels[task]) for task in stream.tasks] == [{0, 1}, {2, 3}, {4, 5, 6}]
    assert trainer.graph.view.size == len(stream.tasks[0])
    assert trainer.run()["aa"] > 65
    for task, kept in enumerate(trainer.buffer):
        assert len(set(kept)) == -(-len(stream.nodes(TRAIN, task)) // 20)
        assert set(kept) <= set(stream.nodes(TRAIN, task))


def test_the_task_loss_sums_each_tasks_mean_with_the_matched_weights(graph, monkeypatch):
    trial, given = Trial("sea-er", protocol="task"), []
    trainer = TaskTrainer(
        trial.stream(graph), trial, TaskSeaEROptions(hidden=16, epochs=10), torch.device("cpu")
    )
    train = trainer.train
    monkeypatch.setattr(trainer, "train", lambda *arguments: (given.append(arguments), train(*arguments)))
    trainer.run()
    nodes, loss_weights = given[-1]
    tasks = trainer.stream.task[nodes]
    np.testing.assert_allclose(np.bincount(tasks, loss_weights), 1, atol=0.02)
    assert np.ptp(loss_weights[tasks == 2]) == 0
    assert loss_weights[tasks == 0].max() > 1.1 * loss_weights[tasks == 0].min()


def test_sea_er_is_near_the_papers_figure_on_cora(data):
    experiment = replace(PRESETS["sea-er-cora"], seeds=1).with_learners(["bare", "sea-er"])
    bare, _, sea_er = experiment.rows(TrialRunner(load(str(data / "cora.npz"))))
    assert sea_er["aa"] > 89.7
    assert bare["aa"] < 80


def test_by_default_sea_er_keeps_the_first_task_of_cora(data):
    result = run(load(str(data / "cora.npz")), Trial("sea-er", protocol="task", tuning_tasks=3))
    assert result["matrix"][-1][0] > 85  # with the paper's weight decay, it is 70


def test_the_grids_are_those_of_the_paper():
    sizes = {
        name: len(candidates(Trial(name), None))
        for name in ("bare", "er", "agem", "ewc", "mas", "lwf", "twp")
    }
    assert sizes == {"bare": 8, "er": 48, "agem": 48, "ewc": 48, "mas": 48, "lwf": 216, "twp": 216}
    sample = candidates(Trial("er", {"passes": 3}), 12)
    assert len({str(trial.options) for trial in sample}) == 12
    assert {trial.options["passes"] for trial in sample} == {3}
    assert list(map(tuning_tasks, (1, 5, 20, 35))) == [1, 2, 4, 7]


def test_tuning_takes_the_best_candidate_and_resumes_from_saved_runs(graph, tmp_path, monkeypatch):
    trial = Trial("er", SMALL | {"passes": 1, "budget": 100, "memory_proportion": 3})
    scores = {c.options["lr"]: run(graph, replace(c, tuning_tasks=2))["aa"] for c in candidates(trial, None)}
    assert tuned(TrialRunner(graph, folder=tmp_path), [trial])[0].options["lr"] == max(scores, key=scores.get)

    ran = []
    monkeypatch.setattr(runner, "run", lambda *arguments: ran.append(arguments) or run(*arguments))
    next(tmp_path.iterdir()).unlink()
    tuned(TrialRunner(graph, folder=tmp_path), [trial])
    assert len(ran) == 1
    tuned(TrialRunner(synthetic(900, 16, classes=6, seed=1), folder=tmp_path), [trial])
    assert len(ran) == 5


def test_a_saved_run_is_not_taken_for_another_devices(graph, tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "run", lambda dataset, trial, device: {"device": device})
    for device in ("cpu", "cuda"):
        assert TrialRunner(graph, device, tmp_path).results([Trial()]) == [{"device": device}]


def test_a_row_has_the_mean_and_deviation_of_its_seeds(graph):
    (row,) = Experiment(options=SMALL, seeds=2, seed=4).with_learners(["bare"]).rows(TrialRunner(graph))
    first, second = (run(graph, Trial("bare", SMALL, seed=seed))["aa"] for seed in (4, 5))
    assert row["aa"] == pytest.approx((first + second) / 2)
    assert row["deviation"]["aa"] == pytest.approx(abs(first - second) / 2**0.5)


@pytest.mark.parametrize("name", PRESETS)
def test_every_preset_has_valid_options(name):
    trials = PRESETS[name].trials()
    assert len(trials) == (23 if name.startswith("ocgl") else 10)
    assert all(trial.options["scale"] is False for _, trial in trials if trial.learner in ("er", "joint"))
