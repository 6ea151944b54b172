"""What the engine does differently for log entries and checkpoints that were stored in format 1.

An old entry is applied with the meaning that it had when it was logged, so that a replay gives the same graph. An old
checkpoint is upgraded as it is loaded. The per-node columns that it lacks simply keep their blank values.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ocgl.model.features.records import FeatureRecords
from ocgl.model.quality.figures import SHARE_BOUNDS
from ocgl.schema.event import Event


@dataclass(frozen=True, slots=True)
class EntryRules:
    """The behaviours that depend on an entry's format. All are on in the present format, and off in format 1."""

    # A label may stand for a renamed class. In format 1, every label was taken as it was spelled.
    resolves_labels: bool
    # Withdrawing the label of an old node keeps the default label away from it.
    withdrawal_blocks_default: bool
    # A node that was never sent a time gets a new one when its features change.
    renews_untimed: bool
    # A node that was only mentioned gets a new time only from new edges and labels, and the time of the log entry
    # from nodes without times. In format 1 it got one from every change, and then the time of the graph's clock.
    renews_by_arrival: bool
    # Nodes are held after a jump of the clock, and a reply lists those that were sent past the retention.
    holds_nodes: bool
    # An entity expires only when it is past the retention and has no edges. In format 1, either was enough.
    spares_entities: bool
    # The nodes that an entry only mentions also count towards how many it may expire.
    mentions_add_expiry: bool
    # A prediction that was made with labels from its node's future is not scored.
    skips_hindsight: bool
    # Drift is noticed, and the labels from before it are set aside.
    notices_drift: bool
    # Ticks follow, which do the work of a flush or of drift, build indexes and end fits. In format 1, the entry did.
    leaves_work_to_ticks: bool


_PRESENT = EntryRules(**dict.fromkeys(EntryRules.__annotations__, True))
_FORMAT_1 = EntryRules(**dict.fromkeys(EntryRules.__annotations__, False))
_WITHOUT_TICKS = replace(_PRESENT, leaves_work_to_ticks=False)


def rules_for(event: Event, ticks_follow: bool = True) -> EntryRules:
    """Return an entry's rules. Where no worker adds ticks to a log, no work can be left to them."""
    if event.format == 1:
        return _FORMAT_1
    return _PRESENT if ticks_follow else _WITHOUT_TICKS


def upgraded_state(stored: dict[str, Any]) -> dict[str, Any]:
    """Return a checkpoint's part `state` with empty values for the fields that an old one lacks."""
    names = {"kinds": [None], "link_types": [None]}
    return {"calibration": {}, "former_classes": {}, "failure": None} | names | stored


def upgraded_quality(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return a checkpoint's part `quality` with an empty ranking of the rare class, which format 1 didn't keep."""
    if "ranks" in arrays:
        return arrays
    return arrays | {
        "ranks": np.zeros((len(arrays["support"]), len(SHARE_BOUNDS), 2), np.int64),
        "recent": np.pad(arrays["recent"], ((0, 0), (0, 2))),
        "choice": np.array([-1, 0, 0]),
    }


def restore_feature_counts(records: FeatureRecords, stored: dict[str, Any]) -> Iterator[None]:
    """Take the counts of the features' names from the part `state`. Format 1 has none, so they are recounted."""
    if "feature_counts" in stored:
        records.feature_counts.update(stored["feature_counts"])
    elif records.named:
        yield from records.count_features()
