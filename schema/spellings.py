"""Brings what a request spells in its own way to the spelling that the graph already has.

For example, `Order Amount` becomes the graph's `order_amount`, and `102` its category `"102"`. Callers use
`graph_schema.resolved`. The event is never changed in place, since it may be resolved again for a newer schema.
"""

from collections.abc import Collection, Container, Iterable, Mapping
from dataclasses import replace
from itertools import repeat
from typing import Any

from ocgl.schema import values
from ocgl.schema.errors import SchemaConflict, quoted
from ocgl.schema.event import Event
from ocgl.schema.features import Row
from ocgl.schema.labels import Label, class_name
from ocgl.schema.layout import FeatureLayout
from ocgl.schema.times import date_reading


class _Names:
    """Finds the name that another spelling stands for, among a graph's features or its link types."""

    def __init__(self, names: Iterable[str]) -> None:
        self._by_key: dict[str, str] = {}
        for name in names:
            self._by_key.setdefault(values.name_key(name), name)

    def find(self, name: str) -> str | None:
        return self._by_key.get(values.name_key(name))

    def resolve(self, name: str, *beside: Container[str]) -> str:
        """Return the known spelling of a name, or else add it. Names that are sent `beside` it stay distinct."""
        plain = values.normalized(name) or name
        known = self._by_key.setdefault(values.name_key(name), plain)
        free = (one for one in (known, plain) if one == name or not any(one in taken for taken in beside))
        return next(free, name)


def known_label(label: Label, classes: Collection[str]) -> Label:
    """Return a label in its normal form, unless the graph has its class in another, as format 1 allowed."""
    if not isinstance(label, str) or class_name(label) in classes:
        return label
    plain = values.normalized(label)
    if class_name(plain) in classes:
        return plain
    stored = [name for name in classes if not name.isascii() and values.normalized(name) == plain]
    return min(stored, default=plain)


def with_known_labels(event: Event, classes: Collection[str]) -> Event:
    """Return the event with each label spelled as `known_label` says."""
    sent = {label for label in event.labels if isinstance(label, str)}
    changes: dict[Any, Label] = {old: new for old in sent if (new := known_label(old, classes)) != old}
    return replace(event, labels=[changes.get(old, old) for old in event.labels]) if changes else event


def with_known_link_types(event: Event, known: frozenset[str]) -> Event:
    """Return the event with its link types spelled as the graph's are."""
    if known.issuperset(event.link_types):
        return event
    names, sent = _Names(sorted(known)), list(event.link_types)
    for index, name in enumerate(sent):
        if name not in known:
            sent[index] = names.resolve(name, sent)
    return event if sent == list(event.link_types) else replace(event, link_types=sent)


def unstored_link_types(
    columns: Iterable[str], link_types: Iterable[str], features: Iterable[str]
) -> list[str]:
    """Return the columns that are named like one of a graph's link types, and like none of its features."""
    links, stored = _Names(link_types), _Names(features)
    return [name for name in columns if links.find(name) and not stored.find(name)]


def with_known_features(event: Event, layout: FeatureLayout) -> Event:
    """Return the event with its named features under the graph's names, and in the form of their types."""
    features = event.features
    if not features or features.spelling != "named":
        return event
    if not features.dates and all(map(_is_stored_form, features.each_row(), repeat(layout.names))):
        return event
    resolver = _FeatureResolver(layout, features.dates, merge=bool(event.args.get("merge")))
    changed = features.with_rows(lambda place, row: resolver.row(event.ids[place], row), resolver.dates)
    return event if changed is features else replace(event, features=changed)


def _is_stored_form(row: Row | None, types: Mapping[str, str]) -> bool:
    """Whether a row plainly needs no resolving. Most rows don't, so this is written for speed."""
    for name, value in (row or {}).items():
        kind = types.get(name)
        if type(value) is not str:
            if kind != "number" and kind != "boolean":
                return False
        elif kind == "category":
            if not (value.isalnum() and value.isascii()) and not (value and values.category(value) == value):
                return False
        elif kind != "text":
            return False
    return True


class _FeatureResolver:
    """Resolves the rows of one event in order. The first row with a new name decides its spelling and type."""

    def __init__(self, layout: FeatureLayout, marked: Collection[str], merge: bool) -> None:
        self.dates: set[str] = set()  # the names that were marked as dates, and are stored as such
        self._types, self._not_seconds = layout.names, layout.not_seconds
        self._normalizes = layout.normalizes or not layout.spelling
        self._marked, self._merge = marked, merge
        self._names: _Names | None = None  # built only once a name is unknown
        self._new_types: dict[str, str] = {}
        self._new_not_seconds: dict[str, str] = {}

    def row(self, node: str, row: Row) -> Row:
        """Return the row as it is to be stored, which is the very same object if nothing changes."""
        types = self._types
        if _is_stored_form(row, types):
            return row
        resolved: Row = {}
        for name, value in row.items():
            key = name if name in types or name in self._new_types else self._key(name, value, row, resolved)
            stored = None if value is None else self._value(node, key, value, name in self._marked)
            if stored is not None or self._merge:
                resolved[key] = stored
        return row if resolved == row else dict(sorted(resolved.items()))

    def _key(self, name: str, value: Any, row: Row, resolved: Row) -> str:
        """Return the key for a name that the graph doesn't have. A string for one of its texts is that text."""
        names = self._names = self._names or _Names(self._types)
        if isinstance(value, str | None) and not values.is_text_key(name) and not names.find(name):
            text = names.find(values.text_key(name))
            if (
                text
                and text in self._types
                and not any(values.name_key(key) == values.name_key(text) for key in row)
            ):
                return text if text not in resolved else name
        key = names.resolve(name, resolved, row)
        return key if values.is_text_key(key) == values.is_text_key(name) else name

    def _value(self, node: str, key: str, value: Any, is_marked: bool) -> Any:
        """Return a value in the form of its key's type. One that has no such form is left for `admit` to refuse."""
        kind = self._types.get(key) or self._new_types.get(key)
        sent = values.value_type(key, value)
        if kind == sent == "category" and not self._normalizes:
            return value
        if sent in ("category", "text") and not values.normalized(value):
            return None
        if kind is None:
            kind = self._new_types[key] = "date" if is_marked and sent in ("category", "number") else sent
            if kind == "number" and (reading := date_reading(value)):
                self._new_not_seconds[key] = reading
            elif kind == "category" and not self._normalizes:
                return value
        if kind == "date" and is_marked:
            self.dates.add(key)
        if kind == "category" and type(value) in (str, int):
            return values.category(value)
        if kind == "tags":
            items = [values.plain(item) for item in value] if type(value) is list else [value]
            return (values.tags(items) or None) if set(map(type, items)) <= {str, int} else value
        if kind in ("date", "number") and sent == "category":
            seconds = values.date_seconds(value)
            if seconds is None and kind == "date":
                raise _not_a_date(node, key, f"{quoted(value)} is not an ISO 8601 date")
            reading = self._not_seconds.get(key) or self._new_not_seconds.get(key)
            if seconds is not None and reading:
                raise SchemaConflict(
                    f"Node {quoted(node)}: the feature {quoted(key)} holds numbers that are not Unix seconds, and "
                    f"its first looked like {reading}; send such a number, or the date under "
                    "another name."
                )
            return value if seconds is None else values.plain(seconds)
        if kind == "date" and sent == "number" and (reading := date_reading(value)):
            raise _not_a_date(node, key, f"{value:.16g} looks like {reading}")
        return value


def _not_a_date(node: str, name: str, cause: str) -> SchemaConflict:
    return SchemaConflict(
        f"Node {quoted(node)}: the feature {quoted(name)} holds dates, and {cause}; "
        'send Unix seconds, or a date such as "2027-01-04T12:00:00Z".'
    )
