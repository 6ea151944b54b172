"""Finds the inputs behind the columns of a node's feature vector, by hashing its values as `features/named.py` does."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ocgl.model.arrays import Ints
from ocgl.model.features.named import value_hash
from ocgl.model.features.text import column_of, text_terms, words_of
from ocgl.model.reasons.subject import Input, Subject
from ocgl.schema.layout import Block, FeatureLayout

# A learner traces only this many of a node's words and sparse values, the strongest. That bounds a long text's work.
TRACED_TERMS = 48


class ColumnShares(NamedTuple):
    """Says which share of each column's value comes from which input. Hashed inputs may meet in one column."""

    inputs: list[Input]
    owners: Ints  # places in `inputs`
    columns: Ints
    shares: np.ndarray
    terms: Ints  # the hash of a word's term, and 0 for any other input


def number_inputs(layout: FeatureLayout, columns: list[int]) -> list[Input | None]:
    """Return the input in each column that holds a number or a vector's value, and None for any other column."""
    if layout.spelling != "named":
        return [Input("feature", f"features[{column}]", column) for column in columns]
    names = {column: name for name, own in layout.numeric_columns.items() for column in own}
    for block in layout.blocks:
        if block.type == "vector":
            names |= dict.fromkeys(range(block.start, block.start + block.width), block.names[0])
    return [Input("feature", names[column]) if column in names else None for column in columns]


def column_shares(subject: Subject, columns: list[int]) -> ColumnShares:
    """Trace the numbers in these columns, and all of the node's categories, tags and words."""
    layout, row = subject.graph.layout, subject.row
    single = [pair for pair in zip(number_inputs(layout, columns), columns, strict=True) if pair[0]]
    single += [
        (Input("feature", name), layout.numeric + value_hash(name, value) % layout.categorical)
        for name, value in row.items()
        if layout.names.get(name) == "category" and type(value) is str
    ]
    single += [pair for block in layout.blocks if block.type == "tags" for pair in _tags(subject, block)]
    places: dict[Input, int] = {}
    owners = [np.array([places.setdefault(source, len(places)) for source, _ in single if source], np.int64)]
    found = [np.array([column for _, column in single], np.int64)]
    weights, hashes = [np.ones(len(single), np.float32)], [np.zeros(len(single), np.int64)]
    for name, block in {name: each for each in layout.blocks for name in each.names}.items():
        if block.type == "text" and (text := row.get(name)):
            (_, terms, values), (words, term_words) = text_terms([text]), words_of(text)
            numbers = [places.setdefault(Input("word", name, word), len(places)) for word in words]
            owners.append(np.array(numbers, np.int64)[term_words].ravel())
            found.append(
                block.start + column_of(terms.view(np.uint64), block.width).astype(np.int64).repeat(2)
            )
            weights.append(values.repeat(2) ** 2)
            hashes.append(terms.repeat(2))
    all_columns, all_weights = np.concatenate(found), np.concatenate(weights)
    shares = all_weights / np.bincount(all_columns, all_weights)[all_columns]
    return ColumnShares(list(places), np.concatenate(owners), all_columns, shares, np.concatenate(hashes))


def _tags(subject: Subject, block: Block) -> Iterator[tuple[Input, int]]:
    for name in block.names:
        tags = subject.row.get(name)
        for tag in tags if type(tags) is list else ():
            yield Input("feature", name, tag), block.start + value_hash(name, tag) % block.width
