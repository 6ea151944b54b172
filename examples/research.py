"""Compares a learner of your own with the baselines, on your own PyG graph and network.

Run `python examples/research.py`, or paste the cells into a notebook. It writes results.csv, results.tex, report.html
and anytime.pdf in the current folder. docs/research.md describes each step.
"""

# %% A graph. This one is generated, and any `Data` with x, y and edge_index can take its place.
import torch
from torch_geometric.data import Data
from torch_geometric.nn import SAGEConv
from torch_geometric.utils import stochastic_blockmodel_graph

from ocgl.evaluation import evaluate
from ocgl.model.learners.gradient.er import ER

CLASSES, NODES_PER_CLASS, FEATURES = 6, 100, 16

torch.manual_seed(0)
y = torch.arange(CLASSES).repeat_interleave(NODES_PER_CLASS)
x = torch.randn(CLASSES, FEATURES)[y] + 2 * torch.randn(len(y), FEATURES)
edge_probabilities = 0.002 + 0.05 * torch.eye(CLASSES)
data = Data(x=x, y=y, edge_index=stochastic_blockmodel_graph([NODES_PER_CLASS] * CLASSES, edge_probabilities))


# %% A network. Every gradient learner below trains this one.
class Net(torch.nn.Module):
    """GraphSAGE with two layers."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.first, self.second = SAGEConv(in_channels, 32), SAGEConv(32, out_channels)

    def forward(self, x: torch.Tensor, edge_index: torch.Tensor) -> torch.Tensor:
        return self.second(self.first(x, edge_index).relu(), edge_index)


# %% A method. It changes one step of a baseline, and inherits the rest.
class FocalER(ER):
    """Experience replay with the focal loss, in which the nodes that are already right count for less."""

    def errors(self, *arguments):
        errors = super().errors(*arguments)
        return (1 - (-errors).exp()) ** 2 * errors


# %% The classes arrive two at a time, and each learner sees the stream once for each seed.
result = evaluate(data, ["bare", "er", FocalER, "closed-form"], backbone=Net, seeds=2)
print(result)  # in a notebook, `result` alone shows the table

# %% For the paper.
result.to_csv("results.csv")
result.to_latex("results.tex")
result.to_html("report.html")
result.figures()["Anytime accuracy, batches of 50"].savefig("anytime.pdf")
