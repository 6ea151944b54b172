"""Tells free text, such as a title or a review, from the values of a category."""

import re
from collections.abc import Sequence

SAMPLE_SIZE = 1_000  # values; enough for those of a category to repeat, even if it has hundreds
_MIN_VALUES = 20  # among fewer, a category's values need not repeat
# Three words, so that names such as New York stay categories. Chinese, Japanese, Thai, Lao, Burmese and Khmer are
# written without spaces, and six of their characters are about as much.
_UNSPACED = r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_SEVERAL_WORDS = re.compile(rf"\S\s+\S+\s+\S|(?:[{_UNSPACED}][^{_UNSPACED}]*){{6}}")


def is_free_text(sample: Sequence[str]) -> bool:
    """Whether these values of a column are mostly unique, and mostly of several words."""
    if len(sample) < _MIN_VALUES or 2 * len(set(sample)) <= len(sample):
        return False
    return 2 * sum(bool(_SEVERAL_WORDS.search(text)) for text in sample) > len(sample)
