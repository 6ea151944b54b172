"""Keeps count of the rows of a file that are already past a graph's retention, and leaves out those that it can."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from ocgl.cli.stored_nodes import StoredNodes
from ocgl.client import Client, Status
from ocgl.schema.settings import seconds
from ocgl.streams.tables.chunks import Chunk
from ocgl.streams.tables.roles import ColumnRole
from ocgl.streams.tables.table import Table

_EXAMPLES = 3  # ids that the warning names, to look up in the file
_IN_USE = 100  # nodes; the clock of a graph with fewer may come from a trial, and a history may set it back


class ExpiredRows:
    """The rows of one load that are older than the retention.

    Sent to a graph in use, they would set its clock back, and so bring back nodes that have expired.

    Attributes:
        are_possible: Whether the graph has a retention at all.
        count: How many there were so far.
        examples: The ids of the first few.
    """

    def __init__(self, client: Client, status: Status | None, table: Table) -> None:
        self.count = 0
        self.examples: list[str] = []
        self._table = table
        self._oldest = -np.inf
        retention = status["settings"]["retention"] if status else None  # type: ignore[index]
        self.are_possible = bool(retention)
        if status and retention and status["nodes"] >= _IN_USE:
            self._oldest = status["clock"] - seconds(retention)
            self._stored = StoredNodes(client, status)

    def add(self, ids: Sequence[str]) -> None:
        """Counts rows that were found too old, here or by the service."""
        self.count += len(ids)
        self.examples += ids[: _EXAMPLES - len(self.examples)]

    def leave_out(self, chunk: Chunk) -> Chunk:
        """Returns the chunk without its expired rows. Entities outlive the retention, and stored nodes are updated."""
        if self._oldest == -np.inf:
            return chunk
        expired = self._table.times(chunk, ColumnRole.TIME) < self._oldest
        if not expired.any():
            return chunk
        ids = self._table.ids(chunk)
        expired &= ~np.array(self._stored.has(ids))
        if kinds := self._table.kinds(chunk):
            expired &= np.array([kind is None for kind in kinds])
        self.add(list(compress(ids, expired)))
        return chunk.select((~expired).tolist())
