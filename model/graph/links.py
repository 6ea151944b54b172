"""The types and directions of a graph's edges.

`Edges` knows only which pairs of nodes are neighbours. `Links` says how: a *link* is an edge with a type, from one
node to another, and a pair may have several. A pair of neighbours without a link has an untyped edge, which needs no
entry here. So a graph without links pays nothing for them.

Each link is an entry in the lists of both its ends. The entry's *relation* is twice the number of the type, plus one
at the end that the link points at. A list is sorted by relation and then in sampling order, so the first k links of
one type and direction are a uniform sample, and are found by bisection. The relation 0 marks a pair that has an
untyped edge beside its links.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from ocgl.model.arrays import Ints, kernel
from ocgl.model.graph.adjacency import (
    PackedArrays,
    PackedLists,
    bisect,
    contains,
    entry_at,
    insert,
    key_of,
    make_entry,
    remove,
    run_end,
    size_of,
    value_at,
)
from ocgl.model.graph.edges import Edges, combine_hashes
from ocgl.model.graph.names import NameTable
from ocgl.schema import limits

N = TypeVar("N", int, Ints)

UNTYPED = 0  # the number that stands for the untyped edges among the types
RELATIONS = 2 * (
    limits.LINK_TYPES + 1
)  # every relation is below this: two for each type, the untyped one included
NO_LINKS: Ints = np.empty((0, 3), np.int64)  # as rows (see `Links`)
# An entry's key has 31 bits. The relations of 32 types need 7 of them, and the rank in sampling order gets the rest.
_RELATION_BITS, _RANK_BITS = 7, 24
# A node's untyped edges are looked for among this many of its neighbours, which bounds the work at a hub of links.
SCANNED_NEIGHBORS = 1_024

# The same, where all of a node's relations are read at once, as they are for each arrival.
_QUICKLY_SCANNED_NEIGHBORS = 64


def relation_of(link_type: N, incoming: bool) -> N:
    """Return the relation of a type of link, or of each in an array. An untyped edge has no direction."""
    return 2 * link_type + (link_type != UNTYPED) * incoming


def link_type_of(relation: N) -> N:
    """Return the type of a relation, or of each in an array."""
    return relation >> 1


def is_incoming(relation: int) -> bool:
    """Return whether a relation is that of the node which its link points at."""
    return bool(relation & 1)


class NodeLinks(NamedTuple):
    """Some nodes' links as compressed rows, each sorted by relation. The relation 0 stands for an untyped edge."""

    starts: Ints  # [nodes + 1]
    relations: Ints
    others: Ints


class Links:
    """Holds each node's links by type and direction. `Graph` owns one, and keeps it in step with its `Edges`.

    Links are given as `rows`, [links, 3]: the node that each comes from, the node that it points at, and its type.

    Attributes:
        types: The types' names, each with its number of links.
    """

    def __init__(self, edges: Edges) -> None:
        self.types = NameTable()
        self._edges = edges
        self._lists = PackedLists()  # has no nodes until the first link comes
        self._allocated = 0  # the nodes that have a list

    def __bool__(self) -> bool:
        """Return whether the graph has any link."""
        return bool(self.types.numbers)

    def grow(self, size: int) -> None:
        """Make room for the nodes below `size`, if the graph has ever had links."""
        if self._allocated:
            self._allocate(size)

    # Reading. Columns of rows are copied, so that each kernel is compiled for contiguous arrays only.

    def sampled(self, nodes: Ints, link_type: int, incoming: bool, fanout: int, keys: Ints) -> Ints:
        """Return the other ends of each node's first links of one type and direction, [nodes, fanout]."""
        sample = np.full((len(nodes), fanout), -1, np.int64)
        self._read(nodes, link_type, incoming, keys, sample)
        return sample

    def counts(self, nodes: Ints, link_type: int, incoming: bool, keys: Ints) -> Ints:
        """Return how many links of one type and direction each node has."""
        return self._read(nodes, link_type, incoming, keys, np.empty((len(nodes), 0), np.int64))

    def of_each_relation(self, nodes: Ints, fanout: int, keys: Ints) -> NodeLinks:
        """Return each node's first `fanout` links of each type and direction, and as many untyped edges."""
        neighbors = self._edges.neighbors.arrays
        return NodeLinks(*_read_all(self._lists.arrays, bool(self), neighbors, keys, nodes, fanout))

    def outgoing(self, node: int, limit: int) -> dict[str, Ints]:
        """Return the first `limit` nodes that a node's links of each type point at."""
        found = {}
        for name, number in sorted(self.types.numbers.items()):
            first, end = _stretch(self._lists.arrays, node, relation_of(number, incoming=False))
            if first < end:
                found[name] = self._lists.values(node, first, min(end, first + limit))
        return found

    def sole_types(self, nodes: Ints) -> Ints:
        """Return the type of the links that point at each node, or `UNTYPED` if they have none or several."""
        return _sole_incoming_types(self._lists.arrays, nodes.copy())

    def joined_only_by(self, types: NDArray[np.bool_], a: Ints, b: Ints, keys: Ints) -> NDArray[np.bool_]:
        """Return whether each `a` and `b` have links of the types that a mask selects, and no other edge."""
        self._allocate(len(keys))
        return _joined_only_by(self._lists.arrays, keys, types, a.copy(), b.copy())

    # Changing

    def add(self, a: Ints, b: Ints, types: Ints | None, keys: Ints) -> Ints:
        """Enter an edge from each `a` to `b`, and return the new rows. The caller adds the pairs to `Edges` next."""
        rows = _as_rows(a, b, types)[a != b]
        typed, untyped = rows[rows[:, 2] != UNTYPED], rows[rows[:, 2] == UNTYPED]
        # An untyped edge needs a mark as soon as its pair has a link too, whichever of the two came first.
        sources, targets = typed[:, 0], typed[:, 1]
        first = typed[self._edges.has(sources, targets, keys) & ~self._joined(sources, targets, keys)]
        typed = self.change(typed, keys, add=True)
        marks = np.concatenate([first * (1, 1, 0), untyped[self._joined(untyped[:, 0], untyped[:, 1], keys)]])
        return np.concatenate([typed, self.change(marks, keys, add=True)])

    def remove(self, a: Ints, b: Ints, types: Ints | None, keys: Ints) -> tuple[Ints, Ints, Ints]:
        """Take out the link of each type from `a` to `b` or, where it is `UNTYPED`, everything between the two.

        Returns the removed rows, and the two ends of the pairs that the caller must remove from the `Edges`.
        """
        whole = np.ones(len(a), np.bool_) if types is None else types == UNTYPED
        if not self:
            return NO_LINKS, a[whole], b[whole]
        named = self.change(_as_rows(a, b, types)[~whole], keys, add=False)
        bare = named[~self._joined(named[:, 0], named[:, 1], keys)]  # these pairs have lost their last link
        marks = self._between(bare[:, 0], bare[:, 1], keys)  # of those that keep an untyped edge
        bare = bare[~np.isin(bare[:, 0] << 32 | bare[:, 1], marks[:, 0] << 32 | marks[:, 1])]
        rest = np.concatenate([marks, self._between(a[whole], b[whole], keys)])
        rows = np.concatenate([named, self.change(rest, keys, add=False)])
        self.forget_unused_types()
        return rows, np.append(a[whole], bare[:, 0]), np.append(b[whole], bare[:, 1])

    def change(self, rows: Ints, keys: Ints, add: bool) -> Ints:
        """Add or remove the entries of these rows, and return the rows that changed anything, each once.

        A row of the type `UNTYPED` stands for the mark of an untyped edge. The caller frees the unused types.
        """
        if not len(rows):
            return rows
        self._allocate(len(keys))
        owners, entries = _entries(keys, rows)
        order = np.lexsort((entries, owners))
        order = _still_to_change(self._lists.arrays, owners, entries, order, add)
        owners, entries = owners[order], entries[order]
        if add:
            self._lists.reserve(owners)
        _change_lists(self._lists.arrays, owners, entries, add)
        changed = rows[order[order < len(rows)]]
        self.types.count(changed[:, 2], 1 if add else -1)
        return changed

    def forget_unused_types(self) -> None:
        """Free the numbers of the types that have no link."""
        self.types.forget_unused(list(self.types.numbers.values()))

    # Checkpoints

    def stored(self, start: int, end: int) -> NDArray[np.int32]:
        """Return the rows that a checkpoint stores with these nodes: those whose higher-numbered end they are."""
        most = int(self._lists.sizes(slice(start, end)).sum())
        return _rows_to_lower_nodes(self._lists.arrays, start, end, most).astype(np.int32)

    def fill(self, parts: Sequence[np.ndarray], names: Sequence[str | None], keys: Ints) -> Iterator[None]:
        """Load a checkpoint's rows, after its edges. Raise `ValueError` if they don't fit those or the names."""
        if len(names) > 2 ** (_RELATION_BITS - 1) or any(rows.shape[1:] != (3,) for rows in parts):
            raise ValueError("the links have the wrong shape")
        self.types = NameTable(names, *(rows[:, 2] for rows in parts))
        self.forget_unused_types()
        if not parts:
            return
        for rows in parts:
            ends = rows[:, :2].astype(np.int64)
            if not (
                ((ends >= 0) & (ends < len(keys))).all()
                and self._edges.has(ends[:, 0], ends[:, 1], keys).all()
            ):
                raise ValueError("a link has no edge")
            yield
        self._allocate(len(keys))
        yield from self._lists.fill(lambda: (_entries(keys, rows.astype(np.int64)) for rows in parts))

    def _between(self, a: Ints, b: Ints, keys: Ints) -> Ints:
        """Return the rows of all the entries between each `a` and `b`, in either direction."""
        return _rows_between(self._lists.arrays, keys, a.copy(), b.copy())

    def _joined(self, a: Ints, b: Ints, keys: Ints) -> NDArray[np.bool_]:
        """Return whether a link joins each `a` and `b`, in either direction."""
        self._allocate(len(keys))
        return _joined(self._lists.arrays, keys, a.copy(), b.copy())

    def _allocate(self, size: int) -> None:
        if size > self._allocated:
            self._lists.grow(size)
            self._allocated = size

    def _read(self, nodes: Ints, link_type: int, incoming: bool, keys: Ints, sample: Ints) -> Ints:
        """Write the nodes' first links into the rows of `sample`, and return how many links each node has."""
        if link_type == UNTYPED:
            return _read_untyped(
                self._lists.arrays, bool(self), self._edges.neighbors.arrays, keys, nodes, sample
            )
        if not (self and 0 < link_type < len(self.types.names)):
            return np.zeros(len(nodes), np.int64)
        return _read_typed(self._lists.arrays, nodes, relation_of(link_type, incoming), sample)


def _as_rows(a: Ints, b: Ints, types: Ints | None) -> Ints:
    """Return an edge from each `a` to `b` as the rows that `Links` works with."""
    return np.column_stack([a, b, np.full(len(a), UNTYPED) if types is None else types])


@kernel
def _entry(keys: Ints, node: int, other: int, relation: int) -> int:
    rank = combine_hashes(keys[node], keys[other]) >> _RELATION_BITS
    return make_entry(relation << _RANK_BITS | rank, other)


@kernel
def _relation_at(lists: PackedArrays, node: int, index: int) -> int:
    return key_of(entry_at(lists, node, index)) >> _RANK_BITS


@kernel
def _start_of(lists: PackedArrays, node: int, relation: int) -> int:
    """Return the index of the node's first entry with this relation or a higher one."""
    return bisect(lists, node, make_entry(relation << _RANK_BITS, 0))


@kernel
def _stretch(lists: PackedArrays, node: int, relation: int) -> tuple[int, int]:
    """Return the indices at which the node's entries of one relation begin and end."""
    return _start_of(lists, node, relation), _start_of(lists, node, relation + 1)


@kernel
def _next_relation(lists: PackedArrays, keys: Ints, node: int, other: int, lowest: int) -> int:
    """Return the first relation from `lowest` on that the node has with the other, or -1."""
    index = _start_of(lists, node, lowest)
    while index < size_of(lists, node):
        relation = _relation_at(lists, node, index)
        if contains(lists, node, _entry(keys, node, other, relation)):
            return relation
        index = _start_of(lists, node, relation + 1)
    return -1


@kernel
def _write_row(row: Ints, node: int, other: int, relation: int) -> None:
    """Write the row of the link that a node's entry stands for."""
    row[relation & 1], row[1 - (relation & 1)], row[2] = node, other, relation >> 1


@kernel
def _entries(keys: Ints, rows: Ints) -> tuple[Ints, Ints]:
    """Return the owners and the entries of the rows: first at the nodes they come from, then at the other ends."""
    count = len(rows)
    owners, entries = np.empty(2 * count, np.int64), np.empty(2 * count, np.int64)
    for i in range(count):
        source, target, link_type = rows[i, 0], rows[i, 1], rows[i, 2]
        owners[i], entries[i] = source, _entry(keys, source, target, 2 * link_type)
        owners[count + i] = target
        entries[count + i] = _entry(keys, target, source, 2 * link_type + (link_type != UNTYPED))
    return owners, entries


@kernel
def _still_to_change(lists: PackedArrays, owners: Ints, entries: Ints, order: Ints, add: bool) -> Ints:
    """Return the places in a sorting `order` without the repeats, and the entries that are already as asked."""
    kept, n, last = np.empty_like(order), 0, -1
    for place in order:
        repeated = last >= 0 and owners[place] == owners[last] and entries[place] == entries[last]
        if not repeated and contains(lists, owners[place], entries[place]) != add:
            kept[n] = place
            n += 1
        last = place
    return kept[:n]


@kernel
def _change_lists(lists: PackedArrays, owners: Ints, entries: Ints, add: bool) -> None:
    first = 0
    while first < len(owners):
        end = run_end(owners, first)
        if add:
            insert(lists, owners[first], entries[first:end])
        else:
            remove(lists, owners[first], entries[first:end])
        first = end


@kernel
def _joined(lists: PackedArrays, keys: Ints, a: Ints, b: Ints) -> NDArray[np.bool_]:
    joined = np.empty(len(a), np.bool_)
    for i in range(len(a)):
        joined[i] = _next_relation(lists, keys, a[i], b[i], np.int64(1)) >= 0
    return joined


@kernel
def _joined_only_by(
    lists: PackedArrays, keys: Ints, types: np.ndarray, a: Ints, b: Ints
) -> NDArray[np.bool_]:
    only = np.empty(len(a), np.bool_)
    for i in range(len(a)):
        relation = first = _next_relation(lists, keys, a[i], b[i], np.int64(0))
        while relation >= 0 and types[relation >> 1]:
            relation = _next_relation(lists, keys, a[i], b[i], relation + 1)
        only[i] = first >= 0 > relation
    return only


@kernel
def _rows_between(lists: PackedArrays, keys: Ints, a: Ints, b: Ints) -> Ints:
    found = []
    for i in range(len(a)):
        relation = _next_relation(lists, keys, a[i], b[i], np.int64(0))
        while relation >= 0:
            found.append((i, relation))
            relation = _next_relation(lists, keys, a[i], b[i], relation + 1)
    rows = np.empty((len(found), 3), np.int64)
    for n, (i, relation) in enumerate(found):
        _write_row(rows[n], a[i], b[i], relation)
    return rows


@kernel
def _rows_to_lower_nodes(lists: PackedArrays, start: int, end: int, most: int) -> Ints:
    rows, n = np.empty((most, 3), np.int64), 0
    for node in range(start, end):
        for index in range(size_of(lists, node)):
            if value_at(lists, node, index) < node:
                _write_row(rows[n], node, value_at(lists, node, index), _relation_at(lists, node, index))
                n += 1
    return rows[:n]


@kernel
def _sole_incoming_types(lists: PackedArrays, nodes: Ints) -> Ints:
    types = np.zeros(len(nodes), np.int64)
    for i, node in enumerate(nodes):
        index = found = 0
        while index < size_of(lists, node):
            relation = _relation_at(lists, node, index)
            if relation & 1:
                found += 1
                types[i] = relation >> 1 if found == 1 else UNTYPED
            index = _start_of(lists, node, relation + 1)
    return types


@kernel
def _read_typed(lists: PackedArrays, nodes: Ints, relation: int, sample: Ints) -> Ints:
    counts = np.zeros(len(nodes), np.int64)
    for row, node in enumerate(nodes):
        if node >= 0:
            first, end = _stretch(lists, node, relation)
            counts[row] = end - first
            for i in range(min(end - first, sample.shape[1])):
                sample[row, i] = value_at(lists, node, first + i)
    return counts


@kernel
def _read_untyped(
    lists: PackedArrays, any_links: bool, neighbors: PackedArrays, keys: Ints, nodes: Ints, sample: Ints
) -> Ints:
    counts, fanout = np.zeros(len(nodes), np.int64), sample.shape[1]
    for row, node in enumerate(nodes):
        if node < 0:
            continue
        degree = size_of(neighbors, node)
        if not (any_links and size_of(lists, node)):
            counts[row] = degree
            for i in range(min(degree, fanout)):
                sample[row, i] = value_at(neighbors, node, i)
            continue
        for i in range(min(degree, SCANNED_NEIGHBORS)):
            other = value_at(neighbors, node, i)
            if _next_relation(lists, keys, node, other, np.int64(0)) <= 0:  # no link, or the mark beside them
                if counts[row] < fanout:
                    sample[row, counts[row]] = other
                counts[row] += 1
    return counts


@kernel
def _read_all(
    lists: PackedArrays, any_links: bool, neighbors: PackedArrays, keys: Ints, nodes: Ints, fanout: int
) -> tuple[Ints, Ints, Ints]:
    most = 0
    for node in nodes:
        most += min(size_of(neighbors, node), fanout)
        most += min(size_of(lists, node), fanout << _RELATION_BITS) if any_links else 0
    starts, relations, others = (
        np.zeros(len(nodes) + 1, np.int64),
        np.zeros(most, np.int64),
        np.empty(most, np.int64),
    )
    n = 0
    for row, node in enumerate(nodes):
        linked = size_of(lists, node) if any_links else 0
        for i in range(min(size_of(neighbors, node), _QUICKLY_SCANNED_NEIGHBORS if linked else fanout)):
            other = value_at(neighbors, node, i)
            untyped = not linked or _next_relation(lists, keys, node, other, np.int64(0)) <= 0
            if untyped and n - starts[row] < fanout:
                others[n] = other
                n += 1
        index = _start_of(lists, node, np.int64(1)) if linked else 0
        while index < linked:
            relation = _relation_at(lists, node, index)
            end = _start_of(lists, node, relation + 1)
            for i in range(index, min(end, index + fanout)):
                relations[n], others[n] = relation, value_at(lists, node, i)
                n += 1
            index = end
        starts[row + 1] = n
    return starts, relations[:n], others[:n]
