"""Answers queries. `HANDLERS` has one function for each, and none of them leaves a change behind.

A handler takes the graph's state and the query, and returns an answer from `schema/results.py` or raises `Refused`.
"""

import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack

import numpy as np

from ocgl.model.engine import inspection, reviewing, watching
from ocgl.model.engine.entry import last_values
from ocgl.model.engine.expiry import count_due
from ocgl.model.engine.input_report import input_report
from ocgl.model.engine.linking import id_slices, supposed_batches
from ocgl.model.engine.predictions import predict_stored
from ocgl.model.engine.role import Role
from ocgl.model.engine.state import GraphState
from ocgl.schema.event import Event
from ocgl.schema.graph_schema import GraphSchema, resolved
from ocgl.schema.operations import Op
from ocgl.schema.replies import ChallengerStatus, Member
from ocgl.schema.results import AccuracyHistory, GraphStatus, PredictionBatch, SettingsEffect
from ocgl.schema.settings import Settings
from ocgl.schema.values import text_name


def predict(state: GraphState, query: Event) -> PredictionBatch:
    """Predict stored nodes. When several such queries wait, `Engine.answer` predicts them together instead."""
    return predict_stored(state.graph, state.models, [query])[0]


def what_if(state: GraphState, query: Event) -> PredictionBatch:
    """Put the query's nodes into the graph, predict them, and take them out again."""
    query = resolved(state.schema(), query)
    state.layout.extended(query)  # refuses features that don't fit the graph
    features = query.features
    if features and features.spelling == "named":
        state.records.decoder.add_query(features)
    graph = state.graph
    with ExitStack() as undo:
        nodes = undo.enter_context(graph.temporary_nodes(id_slices(query)))
        for batch in supposed_batches(graph, query, nodes):
            undo.enter_context(graph.temporary_edges(*batch))
        timed, times = last_values(nodes, query.times or [None] * len(query.ids), keep_none=True)
        undo.enter_context(graph.temporary_times(timed, np.array(times, np.float64), time.time()))
        given = state.records.completed(nodes, features.records) if features else ()
        featured, records = last_values(nodes, given)
        with state.records.temporary(featured, records):
            state.models.drop_cached(featured)
            try:
                return predict(state, query)
            finally:
                state.models.drop_cached(featured)


def status(state: GraphState, query: Event) -> GraphStatus:
    graph, models, sizes = state.graph, state.models, state.graph.classes.stored_sizes
    quality = models.track_record.report(graph, models.champion.recall())
    return GraphStatus(
        settings=state.settings,
        nodes=len(graph.numbers),
        edges=graph.edges.count,
        links=graph.links.types.in_use(),
        labelled=int(sizes.sum()),
        featureless=len(graph.numbers) - graph.featured,
        held=int(np.count_nonzero(graph.held)),
        classes=[graph.classes.labels[c] for c in np.flatnonzero(sizes)],
        class_sizes=sizes[sizes > 0].tolist(),
        features=_listed_features(state.layout.names) or state.layout.size or None,
        applied=state.offset,
        clock=state.clock.time(state.at),
        relearning=models.champion.progress,
        drift=state.drift.report(graph),
        inputs=input_report(state),
        error=models.failure,
        accuracy=quality["overall"]["accuracy"],
        quality=quality,
        members=_members(models.champion),
        challenger=_challenger(state),
    )


def preview(state: GraphState, query: Event) -> SettingsEffect:
    """Count the nodes that the query's settings would delete, and give the default label, if they applied now."""
    settings = Settings(**query.args["settings"])
    expiring, defaulting = count_due(state.graph, settings, state.clock.time(time.time()))
    return SettingsEffect(len(state.graph.numbers), expiring, defaulting)


def schema(state: GraphState, query: Event) -> GraphSchema:
    return state.schema()


def history(state: GraphState, query: Event) -> AccuracyHistory:
    return state.models.track_record.quality.history()


def _members(role: Role) -> list[Member]:
    return [
        Member(learner=model.settings.learner, weight=weight, dormant=model.learner.dormant)
        for model, weight in zip(role.serving, role.weights().tolist(), strict=True)
    ]


def _challenger(state: GraphState) -> ChallengerStatus | None:
    models = state.models
    role, comparison = models.challenger, models.comparison
    if not (role and comparison):
        return None
    return ChallengerStatus(
        verdict=comparison.verdict,
        log_loss=comparison.log_loss,
        quality=role.record.report(state.graph, role.recall()),
        champion=comparison.champion.report(state.graph, models.champion.recall()),
        members=_members(role),
        relearning=role.progress,
        error=role.failure,
    )


def _listed_features(types: Mapping[str, str]) -> dict[str, str]:
    """Return each feature's and text's type by its name. A text that shares a feature's name is listed apart."""
    listed = {}
    for key, kind in types.items():
        name = text_name(key)
        listed[f"{name} (text)" if name != key and name in types else name] = kind
    return listed


HANDLERS: Mapping[str, Callable[[GraphState, Event], object]] = {
    Op.PREDICT: predict,
    Op.WHAT_IF: what_if,
    Op.STATUS: status,
    Op.PREVIEW: preview,
    Op.SCHEMA: schema,
    Op.HISTORY: history,
    Op.ALERTS: watching.alerts,
    Op.NODE: inspection.node,
    Op.PAGE: inspection.page,
    Op.REVIEW: reviewing.review,
    Op.NEIGHBORHOOD: inspection.neighborhood,
}
