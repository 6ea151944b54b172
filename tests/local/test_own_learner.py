"""A user's own learner class in a `LocalGraph`, and that nothing else loads code by its name."""

import pickle

import numpy as np
import pytest

from ocgl.client import Refused
from ocgl.local import LocalGraph
from ocgl.model.learner import Learner
from ocgl.model.learners import Catalog, checked_options
from ocgl.model.learners.slda import Slda
from ocgl.schema.settings import Settings

KINDS = np.arange(40) % 2
FILE = "from ocgl.model.learners.slda import Slda\nclass Mine(Slda): ...\n"


def learner_that_says(sign):
    class Mine(Slda):
        def logits(self, graph, nodes):
            return sign * super().logits(graph, nodes)

    return Mine


def taught(**settings):
    graph = LocalGraph(device="cpu", **settings)
    graph.add(range(len(KINDS)), np.eye(2)[KINDS], labels=KINDS)
    return graph


def answers(graph):
    return [each["label"] for each in graph.predict([0, 1])["predictions"]]


def test_a_class_that_is_defined_again_replaces_the_first_in_its_own_graph_only():
    right, wrong = learner_that_says(1), learner_that_says(-1)
    graph, other = taught(learner=right), taught(learner=right)
    assert graph.configure(learner=right)["settings"]["learner"] == "Mine"
    assert graph.configure(learner=wrong)["settings"]["learner"] == "Mine-2"
    other.configure(seed=1)
    assert (answers(graph), answers(other)) == ([1, 0], [0, 1])


def test_a_class_can_be_the_challenger_and_is_saved_by_its_name(tmp_path):
    wrong = learner_that_says(-1)
    graph = taught(challenger={"learner": wrong})
    graph.promote()
    graph.save(tmp_path / "graph.ocgl")
    copy = LocalGraph(device="cpu", learner=wrong)
    copy.restore(tmp_path / "graph.ocgl")
    assert answers(copy) == answers(graph) == [1, 0]


def test_only_a_catalog_runs_a_file_and_it_can_be_sent_to_another_process(tmp_path):
    (tmp_path / "mine.py").write_text(FILE)
    assert answers(taught(learner=f"{tmp_path}/mine.py:Mine")) == [0, 1]
    catalog = Catalog()
    name = catalog.named({"learner": f"{tmp_path}/mine.py:Mine"})["learner"]
    assert pickle.loads(pickle.dumps(catalog))(name) is catalog("Mine")
    for asked in ("Mine", "mine.py:Mine"):
        with pytest.raises(Refused, match="no learner"):
            checked_options(Settings(learner=asked))


@pytest.mark.parametrize(
    ("learner", "cause"),
    [
        (dict, "'dict' is no subclass"),
        (Learner, "must define learn, load_state_dict"),
        ("{}/mine.py:Other", "defines nothing named 'Other'"),
        ("{}/other.py:Mine", "no file"),
        ("{}/mine.py", "Name the class"),
    ],
)
def test_what_is_no_learner_is_refused_with_the_cause(tmp_path, learner, cause):
    (tmp_path / "mine.py").write_text(FILE)
    with pytest.raises(Refused, match=cause):
        LocalGraph(learner=learner.format(tmp_path) if isinstance(learner, str) else learner)
