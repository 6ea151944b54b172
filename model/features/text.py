"""Turns free text in any script into hashed words and letter n-grams, with no vocabulary and no setting.

A *word* is a run of letters, digits and combining marks. An ideograph, a kana or an emoji is a word by itself, since
Chinese and Japanese put no spaces between words. A text has two groups of *terms*, which count equally:

- Its words, and each pair of successive words. The text's start and end count as words in the pairs.
- The runs of three to five characters within each word, including the word's two ends. They match inflections and
  misspellings, and find the words inside compounds and inside scripts without spaces, such as Thai.

A term's value grows with the square root of its count, and the whole text has unit length.
"""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from ocgl.model.arrays import Floats, Ints, kernel
from ocgl.schema.values import normalized

_SEPARATOR, _LETTER, _WHOLE_WORD = range(3)  # the classes of characters
_WORD = re.compile(b"%c+|%c" % (_LETTER, _WHOLE_WORD))  # among the classes of a text's characters
_CLASSIFIED = 0x20000  # the code points from here on are nearly all ideographs
_SHORTEST_GRAM, _LONGEST_GRAM = 3, 5
_END = np.uint64(32)  # stands for either end of a word, or of a text

# The hash is FNV-1a over code points, and Fibonacci hashing picks the column.
_WORD_SEED, _GRAM_SEED = np.uint64(0xCBF29CE484222325), np.uint64(0x84222325CBF29CE4)
_PRIME, _GOLDEN = np.uint64(0x100000001B3), np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)  # of a hash's bits

# Normalising sorts each run of combining marks in quadratic time, so long runs are cut first. No language has a run
# of 30, which is also the bound of Unicode's stream-safe text format. U+FF9E and U+FF9F turn into marks.
_LONG_RUN = re.compile(r"(?:[^\w\s]|[\uff9e\uff9f]){30}")


def hashed_texts(texts: Sequence[str], width: int) -> tuple[Ints, Ints, Floats]:
    """Return the starts, columns and values of a CSR matrix with a row for each text. An empty one has no entries.

    Example:
        >>> starts, columns, values = hashed_texts(["Straße", "STRASSE!"], 4_096)
        >>> columns[: starts[1]].tolist() == columns[starts[1] :].tolist()
        True
    """
    return _hashed(*_code_points(texts), _character_classes(), width)


def text_terms(texts: Sequence[str]) -> tuple[Ints, Ints, Floats]:
    """Return the starts, 64-bit hashes and values of each text's terms. A term is listed each time that it occurs."""
    return _listed(*_code_points(texts), _character_classes())


def words_of(text: str) -> tuple[list[str], Ints]:
    """Return a text's distinct words, and for each of its `text_terms` the two words that it is from, [terms, 2].

    Those two are the same unless the term is a pair. A word is spelled as it first occurs, if folding has left it
    in its place.

    Example:
        >>> words, term_words = words_of("Go, GO!")
        >>> words, len(term_words) == len(text_terms(["Go, GO!"])[1])
        (['Go'], True)
    """
    folded, characters = _folded(text), _code_points([text])[0]
    kinds = np.where(
        characters < _CLASSIFIED, _character_classes().take(characters, mode="clip"), _WHOLE_WORD
    )
    spellings: dict[str, str] = {}
    spans = np.array(
        [found.span() for found in _WORD.finditer(kinds.astype(np.uint8).tobytes())], np.int64
    ).reshape(-1, 2)
    for start, end in spans.tolist():
        word, as_sent = folded[start:end], text[start:end]
        spellings.setdefault(word, as_sent if as_sent.casefold() == word else word)
    numbers = {word: number for number, word in enumerate(spellings)}
    own = np.array([numbers[folded[start:end]] for start, end in spans.tolist()], np.int64)
    starts, ends = spans.T
    # With its two ends, a word of k characters has k + 3 - n runs of length n.
    grams = (ends - starts + 3 - np.arange(_SHORTEST_GRAM, _LONGEST_GRAM + 1)[:, None]).clip(0).sum(0)
    grams *= (kinds[starts] == _LETTER) | (starts == 0)  # any word has one at the very start of a text
    paired = np.column_stack([own, own, np.append(own[:1], own[:-1]), own])  # each word, and then its pair
    return list(spellings.values()), np.append(
        paired, np.append(own[-1:], own.repeat(grams)).repeat(2)
    ).reshape(-1, 2)


def letter_runs(word: str) -> dict[int, str]:
    """Return the letters of each of one word's n-grams, by its hash in `text_terms`.

    Example:
        >>> list(letter_runs("Cat").values())
        ['ca', 'cat', 'cat', 'cat', 'cat', 'at']
    """
    marked = f" {_folded(word)} "
    runs = [
        marked[first : first + length].strip()
        for first in range(len(marked))
        for length in range(_SHORTEST_GRAM, min(_LONGEST_GRAM, len(marked) - first) + 1)
    ]
    # The word itself and its pairs with the text's two ends come first. An ideograph may have no n-gram.
    return dict(zip(text_terms([word])[1][3:].tolist(), runs, strict=False))


def _code_points(texts: Sequence[str]) -> tuple[NDArray[np.uint32], Ints]:
    """Return the joined characters of the folded texts, and each text's length."""
    folded = [text.lower() if text.isascii() else _folded(text) for text in texts]
    # Encoding all at once would hold up the other graphs' threads. A large join of bytes lets them run.
    encoded = b"".join([text.encode("utf-32-le", "replace") for text in folded])
    return np.frombuffer(encoded, np.uint32), np.array(list(map(len, folded)), np.int64)


def _folded(text: str) -> str:
    """Return the form in which texts are compared, which has no differences of case, width or composition."""
    text = unicodedata.normalize("NFKC", normalized(_LONG_RUN.sub(r"\g<0> ", text)))
    return unicodedata.normalize("NFKC", text.casefold())


@cache
def _character_classes() -> NDArray[np.uint8]:
    """Return the class of each code point below `_CLASSIFIED`."""
    characters = list(map(chr, range(_CLASSIFIED)))
    categories = np.array(list(map(unicodedata.category, characters)))
    groups = categories.astype("U1")
    is_wide = np.array(list(map(unicodedata.east_asian_width, characters))) == "W"
    classes = np.where(np.isin(groups, ["L", "M", "N"]), _LETTER, _SEPARATOR).astype(np.uint8)
    classes[(is_wide & (groups == "L")) | np.isin(categories, ["So", "Sc"])] = _WHOLE_WORD
    return classes


@kernel
def column_of(terms: NDArray[np.uint64], width: int) -> NDArray[np.uint64]:
    """Return the column of one term's hash, or of each in an array."""
    return (((terms ^ (terms >> _HALF)) * _GOLDEN) >> _HALF) * np.uint64(width) >> _HALF


@kernel
def _hashed(
    characters: NDArray[np.uint32], lengths: Ints, classes: NDArray[np.uint8], width: int
) -> tuple[Ints, Ints, Floats]:
    """Hash joined texts of these lengths."""
    most_terms = (_LONGEST_GRAM - _SHORTEST_GRAM + 3) * lengths + 1
    capacity = np.minimum(most_terms, width).sum()
    starts = np.zeros(len(lengths) + 1, np.int64)
    columns, values = np.empty(capacity, np.int64), np.empty(capacity, np.float32)
    longest = most_terms.max() if len(lengths) else 0
    words, grams = np.empty(longest, np.uint64), np.empty(longest, np.uint64)
    squares = np.zeros(width, np.float32)  # of the present text's values
    position = n = 0
    for row, length in enumerate(lengths):
        word_count, gram_count = _terms(characters[position : position + length], classes, words, grams)
        position += length
        groups = (word_count > 0) + (gram_count > 0)
        for terms in (words[:word_count], grams[:gram_count]):
            for term in terms:
                column = np.int64(column_of(term, width))
                if squares[column] == 0:
                    columns[n] = column
                    n += 1
                squares[column] += 1 / (groups * len(terms))
        for entry in range(starts[row], n):
            values[entry] = np.sqrt(squares[columns[entry]])
            squares[columns[entry]] = 0
        starts[row + 1] = n
    return starts, columns[:n], values[:n]


@kernel
def _listed(
    characters: NDArray[np.uint32], lengths: Ints, classes: NDArray[np.uint8]
) -> tuple[Ints, Ints, Floats]:
    """List the terms of joined texts of these lengths."""
    most_terms = (_LONGEST_GRAM - _SHORTEST_GRAM + 3) * lengths + 1
    starts = np.zeros(len(lengths) + 1, np.int64)
    terms, values = np.empty(most_terms.sum(), np.uint64), np.empty(most_terms.sum(), np.float32)
    grams = np.empty(most_terms.max() if len(lengths) else 0, np.uint64)
    position = 0
    for row, length in enumerate(lengths):
        first = starts[row]
        word_count, gram_count = _terms(
            characters[position : position + length], classes, terms[first:], grams
        )
        middle, end = first + word_count, first + word_count + gram_count
        terms[middle:end] = grams[:gram_count]
        values[first:middle], values[middle:end] = (
            1 / np.sqrt(2.0 * word_count),
            1 / np.sqrt(2.0 * gram_count),
        )
        starts[row + 1], position = end, position + length
    return starts, terms[: starts[-1]].view(np.int64), values[: starts[-1]]


@kernel
def _terms(
    text: NDArray[np.uint32], classes: NDArray[np.uint8], words: NDArray[np.uint64], grams: NDArray[np.uint64]
) -> tuple[int, int]:
    """Write the hashes of a text's words and pairs into `words`, and of its n-grams into `grams`. Return how many."""
    word_count = gram_count = end = 0
    previous = _END
    while end < len(text):
        start, end = end, end + 1
        kind = classes[text[start]] if text[start] < _CLASSIFIED else _WHOLE_WORD
        if kind == _SEPARATOR:
            continue
        while (
            kind == _LETTER and end < len(text) and text[end] < _CLASSIFIED and classes[text[end]] == _LETTER
        ):
            end += 1
        word = _WORD_SEED
        for character in text[start:end]:
            word = (word ^ np.uint64(character)) * _PRIME
        words[word_count], words[word_count + 1] = word, (previous * _GOLDEN) ^ word
        word_count, previous = word_count + 2, word
        for first in range(start - 1, end if kind == _LETTER else 0):
            gram = _GRAM_SEED
            for place in range(first, min(first + _LONGEST_GRAM, end + 1)):
                gram = (gram ^ (np.uint64(text[place]) if start <= place < end else _END)) * _PRIME
                if place - first >= _SHORTEST_GRAM - 1:
                    grams[gram_count] = gram
                    gram_count += 1
    if word_count:
        words[word_count] = (previous * _GOLDEN) ^ _END
        word_count += 1
    return word_count, gram_count
