"""Decodes records of named features, and shares the result among everything that needs it."""

import orjson

from ocgl.schema.features import Features, Row

# The rows of this many bytes of records are kept, apart from the present entry's. A row takes several times the
# memory of its record, so a higher limit would save some decoding at that cost for every graph.
_RECENT_BYTES = 2**20


class RecordDecoder:
    """Remembers the decoded rows of the entry that is being applied, and of the records that were read last.

    The counts of the features' names, a merge and each model's cache all get their rows from here, so a record is
    decoded once on its way from the log or the store to the learner. The rows are shared, and must not be changed.
    """

    def __init__(self) -> None:
        self._entry: dict[bytes, Row] = {}
        self._recent: dict[bytes, Row] = {}
        self._recent_bytes = 0

    def decode(self, record: bytes) -> Row:
        """Return a record's row, which is decoded only if it isn't remembered."""
        row = self._entry.get(record)
        if row is None:
            row = self._recent.get(record)
        if row is None:
            row = orjson.loads(record)
            self._keep(record, row)
        return row

    def add_entry(self, features: Features) -> None:
        """Keep the rows of a write's named features until `end_entry`, however many they are."""
        for record, row in zip(features.records, features.rows, strict=True):
            if record and row is not None:
                self._entry[record] = row

    def end_entry(self) -> None:
        """Release the entry's rows, once the learners have done all their work on it."""
        self._entry.clear()

    def add_query(self, features: Features) -> None:
        """Keep the rows of a query's named features among the recent ones."""
        for record, row in zip(features.records, features.rows, strict=True):
            if record and row is not None:
                self._keep(record, row)

    def _keep(self, record: bytes, row: Row) -> None:
        if self._recent_bytes > _RECENT_BYTES:
            self._recent.clear()
            self._recent_bytes = 0
        self._recent[record] = row
        self._recent_bytes += len(record)
