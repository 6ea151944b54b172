"""Converts the learner's parts to the named tensors of a checkpoint, and back.

Stored names must not change, and most are the names of dataclass fields. So when you rename a field of
`FeatureTransform`, `Stacker`, `Lda` or `Progress`, add its stored name to `_STORED_AS`.
"""

from dataclasses import fields
from typing import Any

import torch
from torch import Tensor

from ocgl.model.learners.closed_form.diagonal_lda import DiagonalLda
from ocgl.model.learners.closed_form.ensemble import Ensemble
from ocgl.model.learners.closed_form.feature_transform import FeatureTransform
from ocgl.model.learners.closed_form.lda import Lda
from ocgl.model.learners.closed_form.neighborhood import NeighborhoodReader
from ocgl.model.learners.closed_form.roles import ROLES
from ocgl.model.learners.closed_form.stacker import Stacker

# The fields whose stored name is not their own.
_STORED_AS = {
    "transform": "frame",
    "stacker": "mixing",
    "joint_weights": "lift",
    "joint_biases": "lift_biases",
    "joint_floors": "floors",
    "refit_began": "sweep_began",
}


def stored_name(field: str) -> str:
    """Return the name under which a checkpoint has a dataclass's field."""
    return _STORED_AS.get(field, field)


def ensemble_state(ensemble: Ensemble) -> dict[str, Tensor]:
    """Return a copy of an ensemble's tensors. A part's are named `part.field`, and an expert's name is its index."""
    state = {
        name: torch.tensor(getattr(ensemble, name))
        for name in ("clock", "kinds", "unfamiliar", "entity_kinds")
    }
    parts: dict[str, Any] = {"transform": ensemble.transform}
    if ensemble.stacker:
        parts["stacker"] = ensemble.stacker
    parts |= {str(index): expert for index, expert in enumerate(ensemble.experts)}
    for part_name, part in parts.items():
        state |= {_tensor_name(part_name, field): tensor.clone() for field, tensor in vars(part).items()}
    return state


def restored_ensemble(reader: NeighborhoodReader, state: dict[str, Tensor]) -> Ensemble:
    """Rebuild an ensemble from `ensemble_state`, on the reader's device. Raise if the tensors don't make one."""

    def restored(part_class: Any, part_name: str) -> Any:
        tensors = [state[_tensor_name(part_name, field.name)] for field in fields(part_class)]
        return part_class(*(tensor.to(reader.device, copy=True) for tensor in tensors))

    expert_classes: list[type[Lda]] = [Lda for name in state if name.endswith(".totals")]
    if parts := len(reader.encoder.sparse_widths):
        expert_classes[-parts:] = [DiagonalLda] * parts
    experts = [restored(expert_class, str(index)) for index, expert_class in enumerate(expert_classes)]

    # Kernels index with these, and check no bounds.
    for name in ("scales", "shifts", "trusts"):
        if state[_tensor_name("transform", name)].shape != (3, reader.encoder.row_width):
            raise ValueError("its rows were encoded in another way")
    voters = state[_tensor_name("transform", "voters")].tolist()
    if not all(0 <= voter < len(experts[0].counts) for voter in voters):
        raise ValueError("a voting class is out of range")
    return Ensemble(
        reader,
        restored(FeatureTransform, "transform"),
        kinds=state["kinds"].long().numpy().ravel(),
        experts=experts,
        clock=int(state["clock"]),
        stacker=restored(Stacker, "stacker") if _tensor_name("stacker", "weights") in state else None,
        unfamiliar=state["unfamiliar"].numpy().reshape(ROLES),
        entity_kinds=state["entity_kinds"].long().numpy().ravel(),
    )


def _tensor_name(part: str, field: str) -> str:
    return f"{stored_name(part)}.{stored_name(field)}"
