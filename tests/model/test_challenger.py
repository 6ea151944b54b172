"""A challenger is compared with the champion and can be promoted, and `ignore` hides inputs from a model."""

import json

import numpy as np
import pytest

from ocgl.local import LocalGraph
from ocgl.model.engine import snapshot
from ocgl.model.engine.engine import Engine
from ocgl.model.engine.slices import run_to_end
from ocgl.schema.errors import Refused
from ocgl.schema.event import Event
from ocgl.schema.requests import parse
from ocgl.schema.settings import Settings
from tests.model.test_blend import STAND_INS, Stream, both, one, other


def contest(**settings):
    """Return a stream whose champion reads the first member's logits, and whose challenger reads the second's."""
    return Stream(learner="closed-form", challenger={"learner": "boosted"}, **settings)


def configure(engine, **changes):
    return engine.write(
        Event("settings", args={"settings": engine.settings.changed(changes).model_dump()}), 1
    )


def answers(engine):
    return engine.read(Event("predict", [str(number) for number in range(20)]))["predictions"]


@pytest.mark.parametrize("shares", [(0.7, 0.3), (1 / 8,) * 8])
@pytest.mark.parametrize(
    ("champion", "challenger", "verdict"),
    [(one, both, "better"), (both, one, "worse"), (one, other, "undecided"), (one, one, "undecided")],
)
def test_the_verdict_follows_the_log_loss(shares, champion, challenger, verdict):
    stream = contest(shares=shares)
    stream.send(2_000, champion, challenger)
    assert stream.status()["challenger"]["verdict"] == verdict


def test_labels_of_one_class_do_not_favour_the_model_that_cries_wolf():
    stream = Stream((0.9, 0.1), learner="closed-form")
    stream.send(1_000, one, one)
    configure(stream.engine, challenger={"learner": "boosted"})
    ids, features, labels = stream.draw(4_000, one, lambda a, b: a + np.array([0, 2]))
    stream.engine.write(Event("nodes", ids, features))
    for label, verdict in ((1, "undecided"), (0, "worse")):
        of_class = [node for node, each in zip(ids, labels, strict=True) if each == label]
        stream.engine.write(Event("labels", of_class, labels=[label] * len(of_class)))
        assert stream.status()["challenger"]["verdict"] == verdict


def test_a_challenger_never_answers_and_both_are_scored_on_the_same_arrivals():
    plain, challenged = Stream(learner="closed-form"), Stream(learner="closed-form")
    for stream in (plain, challenged):
        stream.send(2_000, one, both)
        configure(stream.engine, challenger={"learner": "boosted"} if stream is challenged else None)
        stream.send(2_000, one, both)
    assert answers(challenged.engine) == answers(plain.engine)
    assert challenged.status()["quality"] == plain.status()["quality"]
    ours, theirs = (challenged.status()["challenger"][side]["overall"] for side in ("quality", "champion"))
    assert 500 < ours["scored"] == theirs["scored"] < 2_000
    assert ours["accuracy"] > theirs["accuracy"]
    assert challenged.engine.models.challenger.serving[0].learner.taught == 4_000


def test_promote_swaps_the_two_at_once_and_a_second_goes_back():
    stream = contest()
    stream.send(2_000, one, both)
    stream.engine.write(Event("tick"), 1)
    before, old_answers = stream.status(), answers(stream.engine)
    stream.engine.write(Event("promote"), 1)
    stream.restore()
    after = stream.status()
    assert (after["settings"]["learner"], after["settings"]["challenger"]["learner"]) == (
        "boosted",
        "closed-form",
    )
    assert (after["relearning"], after["quality"]) == (None, before["quality"])
    assert [after["challenger"][name] for name in ("verdict", "quality", "champion")] == [
        "worse",
        before["challenger"]["champion"],
        before["challenger"]["quality"],
    ]
    assert answers(stream.engine) != old_answers
    stream.send(300, one, both)
    assert stream.status()["challenger"]["verdict"] == "worse"
    stream.engine.write(Event("promote"), 1)
    assert (answers(stream.engine), stream.engine.settings.model_dump()) == (old_answers, before["settings"])


def test_the_old_model_answers_until_a_challenger_that_was_promoted_early_is_ready():
    stream = Stream(learner="closed-form")
    stream.send(4_000, one, both, size=2_000)
    old_answers = answers(stream.engine)
    configure(stream.engine, challenger={"learner": "boosted"})
    assert "not ready" in stream.engine.write(Event("promote"))["warning"]
    stream.restore()
    assert answers(stream.engine) == old_answers
    stream.engine.write(Event("flush"))
    status = stream.status()
    assert [each["members"][0]["learner"] for each in (status, status["challenger"])] == [
        "boosted",
        "closed-form",
    ]


def test_a_challenger_that_fails_does_not_touch_the_champion():
    stream = contest()
    stream.send(500, one, both)
    stream.engine.models.challenger.serving[0].learner.logits = lambda *_: 1 / 0
    stream.send(500, one, both)
    status = stream.status()
    assert (status["error"], status["quality"]["overall"]["scored"]) == (None, 750)
    assert "ZeroDivisionError" in status["challenger"]["error"]
    assert stream.engine.wanted(1) is None


def test_incremental_checkpoints_follow_every_change_of_the_roles():
    unbroken, resumed, parts, since = Stream(), Stream(), {}, -1
    steps = [
        {"challenger": {"seed": 1}},
        "promote",
        {"challenger": None},
        {"challenger": {"learner": "boosted"}},
    ]
    for step in [*steps, "promote", {"learner": "auto"}, {"challenger": None}, {}]:
        for stream in (unbroken, resumed):
            ids, features, labels = stream.draw(1_100, one, both)
            stream.engine.write(Event("nodes", ids, features), 1)
            stream.engine.write(Event("labels", ids[:700], labels=labels[:700]), 1)
        parts |= run_to_end(snapshot.save(resumed.engine, since))
        since = resumed.engine.offset
        for stream in (unbroken, resumed):
            stream.engine.write(Event(step), 1) if step == "promote" else configure(stream.engine, **step)
        parts |= run_to_end(snapshot.save(resumed.engine, since))
        since, engine = resumed.engine.offset, Engine(learners=STAND_INS.get)
        engine.records.unsaved |= resumed.engine.records.unsaved
        run_to_end(snapshot.load(engine, parts))
        resumed.engine = engine
        for stream in (unbroken, resumed):
            stream.engine.write(Event("labels", ids[700:], labels=labels[700:]), 1)
            stream.engine.write(Event("flush"), 1)
        assert resumed.status() == unbroken.status()


def test_what_a_challenger_leaves_out_is_the_graphs_own():
    own = Settings().changed({"fanout": 4, "options": {"votes": False}, "ignore": ["b", "a", "b"]})
    assert own.changed({"challenger": {"seed": 3}}).challenger.model_dump() == own.champion().model_dump() | {
        "seed": 3
    }
    other_learner = own.changed({"challenger": {"learner": "er", "ignore": None}})
    assert (own.ignore, other_learner.challenger.options, other_learner.challenger.ignore) == (
        ["a", "b"],
        {},
        [],
    )
    assert other_learner.changed(other_learner.model_dump()) == other_learner


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"challenger": {"learner": "magic"}}, "no learner 'magic'"),
        ({"challenger": {"options": {"magic": 1}}}, "no option 'magic'"),
        ({"challenger": {"retention": "1d"}}, "retention"),
        ({"challenger": {"fanout": None}}, "fanout"),
        ({"challenger": "er"}, "challenger"),
        ({"ignore": "amount"}, "ignore"),
        ({"ignore": [""]}, "ignore"),
    ],
)
def test_bad_settings_are_refused(changes, cause):
    with pytest.raises(Refused, match=cause):
        LocalGraph(device="cpu").configure(**changes)


def test_promote_without_a_challenger_is_refused():
    with pytest.raises(Refused, match="no challenger") as refusal:
        LocalGraph(device="cpu").promote()
    assert refusal.value.status == 409


def orders(start, count, leak):
    """Return nodes whose `Leak` feature, text and links tell the class if `leak` is 1, and mislead if it is -1."""
    rng, nodes = np.random.default_rng(start), []
    for number in range(start, start + count):
        label = int(rng.integers(2))
        told = label if leak > 0 else 1 - label
        card = f"card:{2 * rng.integers(20) + (label if rng.random() < 0.8 else 1 - label)}"
        nodes.append(
            {
                "id": str(number),
                "time": 1e9 + number,
                "label": label,
                "features": {"amount": rng.normal() + label, "Leak": told, "leak_kind": f"kind {told}"},
                "text": {"leak": f"word{told}"},
                # A pair that has another link beside an ignored one stays joined.
                "links": {
                    "card": card,
                    "LEAK": [f"leak:{told}", card] if leak > 0 else [f"leak:{number % 7}"],
                },
            }
        )
    return nodes


def post(engine, op, **body):
    event = parse(op, json.dumps(body).encode())
    return engine.write(event, 1) if event.operation.is_write else engine.read(event)


@pytest.mark.parametrize("learner", ["closed-form", "slda", "er"])
def test_what_is_ignored_changes_no_answer(learner):
    replies = []
    for leak in (1, -1):
        engine = Engine(Settings(learner=learner, ignore=["leak", "Leak Kind"]))
        found = [post(engine, "nodes", nodes=[{"id": f"leak:{n}"} for n in range(7)])]
        for start in range(0, 900, 300):
            found.append(post(engine, "nodes", nodes=orders(start, 300, leak)))
            supposed = [
                {key: node[key] for key in node.keys() - {"label"}} for node in orders(5_000, 5, leak)
            ]
            found.append(post(engine, "predict", nodes=supposed))
            cut = [[node["id"], node["links"]["card"], "card"] for node in orders(start, 40, leak)]
            post(engine, "delete", nodes=[str(start + 50)], edges=cut)
            if start == 300:
                engine = snapshot.imported(Engine(), snapshot.exported(engine))
        replies.append([*found, answers(engine)])
        assert engine.models.failure is None
        assert not any("leak" in node["id"] for node in engine.read(Event("neighborhood", ["100"]))["nodes"])
        assert engine.models.serving().view.ignored >= {"Leak", "leak", "LEAK", "leak_kind"}
        assert engine.read(Event("node", ["1"]))["features"].keys() == {"amount", "Leak", "leak_kind"}
    assert replies[0] == replies[1]


def test_ignoring_takes_a_new_model_and_warns_of_an_unknown_name():
    engine = Engine(Settings(learner="closed-form"))
    post(engine, "nodes", nodes=orders(0, 600, 1))
    assert min(each["confidence"] for each in answers(engine)) > 0.9
    assert "warning" not in configure(engine, ignore=["leak", "leak_kind"])
    assert min(each["confidence"] for each in answers(engine)) < 0.8
    assert "'amuont'" in configure(engine, challenger={"ignore": ["amuont"]})["warning"]
