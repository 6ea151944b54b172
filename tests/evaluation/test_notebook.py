"""`evaluate` as a researcher uses it: PyG graphs, classes from a notebook, and the forms of its result."""

import json
import pickle
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
import typer
from torch_geometric.data import Data, HeteroData, InMemoryDataset
from torch_geometric.transforms import ToSparseTensor, ToUndirected

from ocgl.cli.main import app
from ocgl.evaluation import evaluate, runner
from ocgl.model.learners.slda import Slda
from ocgl.schema.errors import Refused
from ocgl.streams.datasets.loading import load
from ocgl.streams.datasets.pyg import from_pyg

NAME = "synthetic:nodes=200,features=8,classes=4"
CELL = """
import torch
from torch_geometric.nn import GCNConv
from ocgl.model.learners.slda import Slda

class Mine(Slda):
    def logits(self, graph, nodes):
        return SIGN * super().logits(graph, nodes)

class Net(torch.nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.layer = GCNConv(in_channels, out_channels)

    def forward(self, x, edge_index):
        CALLS.append(self.training)
        return self.layer(x, edge_index)

SIGN, CALLS = 1, []
"""


def notebook():
    """Runs the cell as a notebook does: in a module `__main__` that no other process can import."""
    exec(compile(CELL, "<cell>", "exec"), defined := {"__name__": "__main__"})
    return defined


def graph(**changes):
    dataset = load(NAME)
    x, edges = torch.as_tensor(dataset.rows[np.arange(200)]), torch.as_tensor(dataset.edges.T).long()
    attributes = {
        "x": x,
        "y": torch.as_tensor(dataset.labels),
        "edge_index": torch.cat([edges, edges.flip(0)], 1),
    }
    return Data(**attributes | changes)


def scores(*arguments, **more):
    return evaluate(*arguments, anytime_every=0, **more).to_frame()["aa"].tolist()


def test_a_graph_scores_the_same_in_every_form(tmp_path):
    data = graph(train_mask=torch.zeros(200, dtype=torch.bool))
    (processed := tmp_path / "Cora" / "processed").mkdir(parents=True)
    torch.save(data, tmp_path / "graph.pt")
    torch.save((data, None), tmp_path / "old.pt")
    InMemoryDataset.save([data], str(processed / "data.pt"))
    (dataset := InMemoryDataset()).load(str(processed / "data.pt"))
    forms = [data, dataset, tmp_path / "graph.pt", tmp_path / "old.pt", processed / "data.pt"]
    torch.save(ToUndirected()(data).to_dict(), tmp_path / "transformed.pt")
    torch.save([data], tmp_path / "list.pt")
    adjacency = torch.sparse_coo_tensor(data.edge_index, torch.ones(data.num_edges), check_invariants=True)
    forms += [tmp_path / "transformed.pt", tmp_path / "list.pt", graph(edge_index=adjacency)]
    forms += [ToSparseTensor()(data), graph(x=data.x.to_sparse_csr(), y=10.0 * data.y[:, None])]
    assert [scores(form, "slda") for form in forms] == [scores(NAME, "slda")] * len(forms)
    assert load(str(processed / "data.pt")).name == "Cora"


def test_times_and_missing_labels_are_read_and_features_are_optional():
    y = graph().y.float().index_fill(0, torch.tensor([0]), torch.nan).index_fill(0, torch.tensor([1]), -1)
    data = graph(x=None, y=y, time=torch.arange(200), edge_weight=torch.ones(3))
    with pytest.warns(UserWarning, match="not read: edge_weight"):
        dataset = from_pyg(data)
    assert (dataset.labels[:2].tolist(), len(dataset.classes), dataset.times[-1]) == ([-1, -1], 4, 199)
    del data.edge_weight
    assert min(scores(data, ["closed-form", "er", "offline"], order="time", options={"epochs": 30})) > 40


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"y": None}, "has no y"),
        ({"y": torch.eye(200)[:, :3]}, r"shape \[200, 3\]"),
        ({"y": ["a", "b"] * 100}, "must hold numbers"),
        ({"y": torch.rand(200)}, "has fractions"),
        ({"y": torch.zeros(200)}, "two classes"),
        ({"x": torch.full((200, 2), torch.nan)}, "NaN or infinite"),
        ({"edge_index": torch.tensor([[0], [200]])}, "integers from 0 to 199"),
        ({"edge_index": torch.zeros(5, 2).long()}, r"must be \[2, edges\]"),
    ],
)
def test_a_graph_that_cannot_be_scored_is_refused(changes, cause):
    with pytest.raises(Refused, match=cause):
        evaluate(graph(**changes))


class Touches:
    """Creates a file when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_a_file_with_anything_but_one_graph_is_refused_and_runs_nothing(tmp_path):
    path, marker = tmp_path / "graph.pt", tmp_path / "ran"
    typed = HeteroData(
        paper={"x": torch.ones(2, 2)}, paper__cites__paper={"edge_index": torch.ones(2, 1).long()}
    )
    cases = [
        (lambda: None, "No such file"),
        (lambda: torch.save(graph(note=Touches(marker)), path), "could run code, such as '_?io.open'"),
        (lambda: path.write_bytes(pickle.dumps(Touches(marker), 2)), "is damaged, or holds more"),
        (lambda: path.write_text("id,label\n"), "is damaged"),
        (lambda: torch.save(torch.ones(3), path), "Tensor can't be evaluated"),
        (lambda: torch.save(torch.nn.Linear(2, 2).state_dict(), path), "OrderedDict can't be evaluated"),
        (lambda: InMemoryDataset.save([graph()] * 3, str(path)), "has 3 graphs"),
        (lambda: torch.save([graph()] * 2, path), "has 2 graphs"),
        (lambda: torch.save(ToUndirected()(graph()), path), r"torch.save\(data.to_dict"),
        (lambda: torch.save(typed, path), "to_homogeneous"),
        (lambda: InMemoryDataset.save([typed], str(path)), "to_homogeneous"),
    ]
    for write, cause in cases:
        write()
        with pytest.raises(Refused, match=cause):
            evaluate(path)
    assert not marker.exists()


def test_a_notebooks_classes_run_in_other_processes_and_two_may_share_a_name():
    first, second = notebook(), notebook()
    second["SIGN"] = -1
    result = evaluate(NAME, [first["Mine"], second["Mine"], "bare"], backbone=first["Net"], jobs=2)
    right, wrong, _ = result.rows
    assert [row["learner"] for row in result.rows] == ["Mine", "Mine-2", "bare"]
    assert right["aa"] == pytest.approx(scores(NAME, "slda")[0])
    assert right["aa"] > 50 > wrong["aa"]
    assert json.loads(json.dumps(result.rows))[2]["settings"]["options"]["backbone"] == "Net"


def test_a_saved_run_is_not_reused_after_a_notebook_has_changed_its_code(tmp_path, monkeypatch):
    cell = notebook()
    before = scores(NAME, cell["Mine"], runs=tmp_path)
    with monkeypatch.context() as patch:
        patch.delattr(runner, "run")
        assert scores(NAME, cell["Mine"], runs=tmp_path) == before
    cell["SIGN"] = -1
    assert scores(NAME, cell["Mine"], runs=tmp_path) < before


@pytest.mark.parametrize(("learner", "protocol"), [("sea-er", "task"), ("offline", "class")])
def test_the_evaluators_own_methods_train_the_backbone_too(learner, protocol):
    cell = notebook()
    scores(NAME, learner, backbone=cell["Net"], protocol=protocol, options={"epochs": 3})
    assert cell["CALLS"].count(True) == 6  # two tasks, or two weight decays


def test_the_command_takes_a_saved_graph_and_a_backbone_and_writes_the_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.save(graph(), "graph.pt")
    Path("net.py").write_text(CELL)
    words = (
        "evaluate graph.pt --learner er --backbone net.py:Net --anytime-every 0 --runs saved --table out.csv"
    )
    typer.main.get_command(app)(words.split(), standalone_mode=False)
    assert pd.read_csv("out.csv")["aa"].tolist() == pytest.approx(
        scores(NAME, "er", backbone=notebook()["Net"])
    )
    Path("net.py").write_text(CELL.replace("return self.layer", "return 2 * self.layer"))
    typer.main.get_command(app)(words.split(), standalone_mode=False)
    assert len(list(Path("saved").iterdir())) == 2


def test_a_backtest_takes_a_class_and_says_when_it_fails():
    frame = pl.DataFrame({"id": range(100), "x": [0.1, 0.9] * 50, "label": ["a", "b"] * 50})
    cell = notebook()
    scored = evaluate(frame, cell["Mine"], batch_size=10).to_frame("polars")
    assert scored.select("learner", "accuracy").rows() == [("Mine", 100)]
    del cell["SIGN"]
    with pytest.raises(Refused, match=r"Mine: .*SIGN"):
        evaluate(frame, cell["Mine"], batch_size=10)


def test_the_captions_name_the_backbone_of_the_learners_that_have_one():
    result = evaluate(NAME, ["bare", "slda", "er"], backbone=notebook()["Net"], anytime_every=0)
    for text in (result.to_latex().splitlines()[0], result._repr_html_(), str(result)):
        assert "Backbone of bare, er: Net." in text


def test_progress_shows_in_a_notebook_and_not_in_a_log(monkeypatch, capsys):
    evaluate(NAME, "slda", anytime_every=0)
    assert capsys.readouterr() == ("", "")
    monkeypatch.setitem(sys.modules, "ipykernel", ModuleType("ipykernel"))
    evaluate(NAME, "slda", anytime_every=0, progress=None)
    assert capsys.readouterr() == ("", "")
    evaluate(NAME, "slda", anytime_every=0, seeds=2)
    shown = capsys.readouterr().err
    assert "Runs" in shown and "0/2" in shown


def test_a_name_stays_text_in_every_form_of_the_result():
    result = evaluate(NAME, type("=<b>_50%\n&", (Slda,), {}), seeds=2, anytime_every=0)
    assert "<td>=&lt;b&gt;_50%\n&amp;</td>" in result._repr_html_()
    assert result.to_csv().splitlines()[1] == "\"'=<b>_50%"
    assert len(str(result).splitlines()) == 3
    row, (means, deviations) = result.rows[0], result.to_latex().splitlines()[-4:-2]
    name, batch, aa, *_ = means.split(" & ")
    assert name == r"=\textless{}b\textgreater{}\_50\%\textbackslash{}n\&"
    assert (batch, aa) == ("50", f"{row['aa']:.1f}")
    assert deviations.split(" & ")[:3] == ["", "", rf"$\pm${row['deviation']['aa']:.1f}"]
    assert result.to_frame().loc[0, "aa_deviation"] == row["deviation"]["aa"]


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        ({"data": [1, 2]}, Refused, "list can't be evaluated"),
        ({"learners": torch.nn.Linear}, Refused, "goes in the option backbone"),
        ({"backbone": "sage"}, Refused, "name one, as in --learner er"),
        ({"learners": "er", "backbone": "sage", "options": {"backbone": "gcn"}}, Refused, "not both"),
        ({"protocol": "tasks"}, Refused, "protocol"),
        ({"epochs": 3}, TypeError, "unexpected keyword argument 'epochs'"),
    ],
)
def test_a_wrong_argument_is_refused(arguments, error, cause):
    with pytest.raises(error, match=cause):
        evaluate(**{"data": NAME} | arguments)
