"""Builds the status's `inputs`, from the windows of `drift/inputs.py` and the predictions on arrival."""

from typing import Any, cast

import numpy as np

from ocgl.model.drift.inputs import WINDOW, link_type_input
from ocgl.model.engine.state import GraphState
from ocgl.model.graph.revisions import feature_input
from ocgl.schema.replies import Inputs, PredictedShare
from ocgl.schema.values import is_text_key, text_name


def input_report(state: GraphState) -> Inputs:
    """Return the figures of each feature, text and link type that the graph has, and the predicted classes' shares."""
    listed = [
        ("texts" if is_text_key(key) else "features", text_name(key), feature_input(key))
        for key in state.layout.names
    ]
    listed += [("links", name, link_type_input(name)) for name in state.graph.links.types.in_use()]
    report: dict[str, Any] = {"features": {}, "texts": {}, "links": {}}
    drifting = set()
    for (group, name, _), figures in zip(
        listed, state.inputs.figures(key for *_, key in listed), strict=True
    ):
        report[group][name] = figures._asdict()
        if (figures.drift or 0) >= 1:
            drifting.add(name)
    graph = state.graph
    written_back = graph.revisions.written_back(
        state.layout.names, graph.learned_label, graph.classes.learned_sizes
    )
    names = {"drifting": sorted(drifting), "written_back": list(map(text_name, written_back))}
    return cast(Inputs, report | {"classes": _predicted_shares(state)} | names)


def _predicted_shares(state: GraphState) -> list[PredictedShare]:
    """Return each class's share of the predictions for the last window of arrivals, and for those kept before it."""
    graph, record = state.graph, state.models.track_record
    nodes = record.quality.latest_arrivals()
    predicted = record.served.predicted[nodes[~graph.entities(nodes)]]
    predicted = predicted[predicted >= 0]
    recent, earlier = (
        (np.bincount(part, minlength=len(graph.classes)) / len(part)).round(4).tolist() if len(part) else None
        for part in (predicted[-WINDOW:], predicted[:-WINDOW])
    )
    return [
        PredictedShare(
            label=label, share=recent[c] if recent else None, earlier_share=earlier[c] if earlier else None
        )
        for c, label in enumerate(graph.classes.labels)
        if label is not None and graph.classes.stored_sizes[c]
    ]
