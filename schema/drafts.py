"""`Draft`, a small JSON write whose event is not built until it is known which others share its entry.

Building and checking the event of one node takes five times as long as that node's part of a larger request does. So
the bodies that share an entry (see `shared_entries.py`) are joined first, and become one event together.
"""

from collections.abc import Hashable, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from ocgl.schema.event import Event, checked
from ocgl.schema.operations import OPERATIONS, Op, Operation
from ocgl.schema.requests import build_event, validate_body
from ocgl.schema.shared_entries import MOST_SHARED_IDS, SHARED_OPS, shared_by
from ocgl.schema.times import may_be_ambiguous

_MOST_BYTES = 2**15  # beside the work on a larger body, an event's fixed cost is negligible


class Draft(NamedTuple):
    """A body that has the types of its operation. Whatever else is wrong with it shows in `built`."""

    op: Op  # which is also the name of the body's list
    body: dict[str, Any]
    ids: list[str]
    size: int  # of its JSON, in bytes
    key: Hashable  # what drafts must have in common to be joined, as `sharing_key` is for events

    @property
    def operation(self) -> Operation:
        """The definition of this draft's operation."""
        return OPERATIONS[self.op]


def drafted(op: Op, data: bytes) -> Draft | Event:
    """Return the draft of a JSON body or, if it is not one to be joined as such, what `requests.parse` would."""
    body = validate_body(op, data)
    if op in SHARED_OPS and len(data) <= _MOST_BYTES and 0 < len(body[op]) <= MOST_SHARED_IDS:
        ids, timed, is_plain = [], set(), True
        for item in body[op]:
            ids.append(str(item["id"]))
            for field in ("time", "label_time"):
                if (time := item.get(field)) is not None:
                    timed.add(field)
                    # Whether such a time is refused depends on the other times of its request.
                    is_plain &= not may_be_ambiguous(time.timestamp() if isinstance(time, datetime) else time)
        if is_plain:
            options = frozenset((body | {op: None}).items()) if len(body) > 1 else None
            return Draft(op, body, ids, len(data), (op, options, frozenset(timed)))
    return checked(build_event(op, body))


def built(drafts: Sequence[Draft]) -> Event:
    """Return the checked event of drafts that have the same `key`, and no id in common.

    It is refused if any of them would be, and also for what is only wrong together, such as two widths of vectors.

    Example:
        >>> event = built([drafted(Op.NODES, b'{"nodes": [{"id": %d}]}' % node) for node in (7, 8)])
        >>> event.ids, event.args
        (['7', '8'], {'requests': [1, 1]})
    """
    op, body = drafts[0].op, drafts[0].body
    if len(drafts) == 1:
        return checked(build_event(op, body))
    event = checked(build_event(op, body | {op: [item for draft in drafts for item in draft.body[op]]}))
    return shared_by(event, [len(draft.ids) for draft in drafts])
