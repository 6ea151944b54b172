"""Upgrades the learner's state from stored format 1, so that it gives the answers that it gave then."""

import torch
from torch import Tensor

from ocgl.model.learners.closed_form.lda import SHRINKAGES, TINY
from ocgl.model.learners.closed_form.roles import ROLES


def upgraded(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return a format 1 state with the tensors that it lacks, under their stored names (see `checkpoint.py`).

    Their values switch off what format 1 didn't have: no sparse entry is an outlier, every input is trusted, every
    neighbour is read, and no role is unfamiliar.
    """
    state = state | {"outlier": torch.tensor(torch.inf)}
    for prefix in ("model/", "sums/"):
        scales = state.get(f"{prefix}frame.scales")
        if scales is not None:
            state[f"{prefix}frame.stand_ins"] = torch.zeros(0)
            state[f"{prefix}frame.needs_stand_in"] = torch.zeros(3)
            state[f"{prefix}frame.trusts"] = torch.ones_like(scales)
            state[f"{prefix}frame.hop_blend"] = torch.eye(3)
            state[f"{prefix}kinds"] = torch.zeros(0, dtype=torch.int64)
            state[f"{prefix}entity_kinds"] = torch.zeros(0, dtype=torch.int64)
            state[f"{prefix}unfamiliar"] = torch.zeros(ROLES, dtype=torch.bool)
    for name in [name for name in state if name.endswith(".squares") and not len(state[name])]:
        expert = name.removesuffix("squares")
        state[name] = _squares(*(state[expert + part] for part in ("counts", "totals", "axes", "precisions")))
    return state


def _squares(counts: Tensor, totals: Tensor, axes: Tensor, precisions: Tensor) -> Tensor:
    """Recover an expert's sum of xxᵀ, which format 1 dropped after a solve, from the factorisation that it kept.

    Along each axis, 1 / precision is the variance plus the shrinkage times a constant, so two shrinkages give both.
    """
    low, high = 1 / precisions[:2].double()
    variances = (low - SHRINKAGES[0] * (high - low) / (SHRINKAGES[1] - SHRINKAGES[0])).clamp(min=0)
    within = counts.sum() * (axes.double() * variances) @ axes.double().T
    return (within + totals.T @ (totals / counts[:, None].clamp(min=TINY))).float()
