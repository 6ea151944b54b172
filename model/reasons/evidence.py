"""Checks a word, a tag or a category against the labelled nodes of the class that it favours.

The learners keep no vocabulary. They hash a word and its runs of letters into columns that other words share, so a
word can have a large score although no labelled node has it. Its sentence must not pass that off as a learned fact.
"""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from ocgl.model.arrays import Floats, Ints
from ocgl.model.features.named import value_hash
from ocgl.model.features.text import letter_runs, text_terms
from ocgl.model.reasons import sentences
from ocgl.model.reasons.subject import Input, Sentence, Subject
from ocgl.model.view import GraphView

# At most this many nodes of a class are read, a page at a time, until there are so many characters. That bounds the
# work, and a word that so many nodes lack is rare in the class.
_READ_NODES, _PAGE, _READ_CHARACTERS = 1_024, 128, 2**17
_KEPT = 64  # vocabularies of one model; a request's explanations mostly need the same few


class _Vocabulary(NamedTuple):
    """What the labelled nodes of one class have in one feature or text."""

    hashes: Ints  # of its terms or values, sorted
    nodes: int  # that were read

    def has(self, hashes: Ints) -> np.ndarray:
        return self.hashes.searchsorted(hashes, "right") > self.hashes.searchsorted(hashes)


# Each is kept under its feature's name and the names of the records that were read, so none can be out of date.
_vocabularies: WeakKeyDictionary[GraphView, dict[tuple[str, bytes], _Vocabulary]] = WeakKeyDictionary()


def word(terms: Ints, scores: Floats, subject: Subject, source: Input, favoured: int) -> Sentence:
    """Say whether a word counts for itself, for some of its letters or by chance, given the `scores` of its `terms`."""
    known = _vocabulary(subject, source, favoured)
    own = text_terms([str(source.part)])[1]
    if _is_taught(subject, favoured) or known.has(own[:1]).all():  # the first term is the whole word
        return sentences.plain(subject, source, favoured)
    pulls, shared = scores if favoured == subject.pair[0] else -scores, known.has(terms)
    runs = letter_runs(str(source.part))
    learned = [
        (len(runs[term]), pull, runs[term])
        for term, pull in zip(terms[shared].tolist(), pulls[shared].tolist(), strict=True)
        if term in runs and pull > 0
    ]
    if learned and pulls[shared].sum() > max(pulls[~shared].sum(), 0):
        return sentences.shared_letters(max(learned)[2], subject, source, favoured)
    return sentences.unsupported(known.nodes, subject, source, favoured)


def value(subject: Subject, source: Input, favoured: int) -> Sentence:
    """Say whether a hashed category or tag counts for itself or by chance."""
    known = _vocabulary(subject, source, favoured)
    if _is_taught(subject, favoured) or known.has(_value_hashes(source.name, [subject.value(source)])).all():
        return sentences.plain(subject, source, favoured)
    return sentences.unsupported(known.nodes, subject, source, favoured)


def _is_taught(subject: Subject, label: int) -> bool:
    """Return whether the node itself has this label. A sample of its class may have missed it."""
    return bool(subject.graph.labels(subject.nodes)[0] == label)


def _vocabulary(subject: Subject, source: Input, label: int) -> _Vocabulary:
    graph = subject.graph
    nodes, versions = graph.sample_of_class(label, _READ_NODES)
    kept, key = _vocabularies.setdefault(graph, {}), (source.name, nodes.tobytes() + versions.tobytes())
    kept[key] = found = kept.pop(key, None) or _read(graph, source, nodes, versions > 0)
    if len(kept) > _KEPT:
        del kept[next(iter(kept))]
    return found


def _read(graph: GraphView, source: Input, nodes: Ints, stored: np.ndarray) -> _Vocabulary:
    strings: list[str] = []
    read = 0
    while read < len(nodes) and sum(map(len, strings)) < _READ_CHARACTERS:
        page = slice(read, read := min(read + _PAGE, len(nodes)))
        for row in graph.records(nodes[page][stored[page]]):
            own = row.get(source.name)
            strings += [each for each in (own if type(own) is list else [own]) if type(each) is str]
    hashes = text_terms(strings)[1] if source.type == "word" else _value_hashes(source.name, strings)
    return _Vocabulary(np.unique(hashes), read)


def _value_hashes(name: str, values: list[str]) -> Ints:
    return np.array([value_hash(name, each) for each in values], np.uint64).view(np.int64)
