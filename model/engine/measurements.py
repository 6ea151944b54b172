"""The figures about an engine that the worker publishes as metrics."""

from dataclasses import dataclass

from ocgl.schema.results import QueryResult


@dataclass(frozen=True, slots=True)
class Measurements:
    """An engine's state at one moment, and the work that it has done since it was created."""

    status: QueryResult  # the result of a status query, whose answer is a `GraphStatus`
    batch_bounds: tuple[int, ...]  # the upper bounds of the buckets in `batches`
    # For each op: the number of events in each bucket, the number of larger ones, and the sum of all sizes.
    # It gives zeros for an op that has not occurred.
    batches: dict[str, list[int]]
    work_seconds: dict[str, float]  # by stage: sampling, predicting and learning
    sample_sizes: list[float]  # mean nodes at hops 1 and 2 of the latest arrivals; empty before the first
    expired: int  # nodes that the retention has deleted
    defaulted: int  # nodes that were given the default label
    cache_reads: int | None  # of the serving model's feature cache; None while no model serves
    cache_misses: int | None
