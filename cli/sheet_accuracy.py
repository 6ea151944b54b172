"""Says how good a sheet's predictions were, in the rows that a person has checked."""

from collections.abc import Iterator, Mapping
from math import isnan

import numpy as np

from ocgl.cli.display import counted
from ocgl.schema.labels import Label, class_name
from ocgl.streams.tables.label_file import Guess

_ACCEPTABLE = 0.95  # the share of right predictions at which few people would check them all
_LEAST_ROWS = 50  # past a cut-off; with fewer, a single mistake moves that share by over two points
_CUT_OFFS = np.arange(100) / 100


def accuracy_lines(guesses: Mapping[str, Guess], corrections: Mapping[str, Label]) -> Iterator[str]:
    """Yields how often the guesses equal the corrections, and from which confidence they could be accepted."""
    checked = [node for node in corrections if node in guesses]
    # In a finished sheet, a row without a confidence holds a stored label, which is no prediction.
    checked = [node for node in checked if not isnan(guesses[node].confidence)] or checked
    if not checked:
        return
    right = np.array([class_name(guesses[node].label) == class_name(corrections[node]) for node in checked])
    if not right.any():
        yield "No correction equals its row's prediction. To measure the accuracy, fill in the right rows too."
        return
    yield (
        f"The sheet's predictions were right in {right.sum():,} of {counted(len(right), 'checked row')} "
        f"({right.mean():.1%})."
    )
    confidences = np.array([guesses[node].confidence for node in checked])
    for cut_off in _CUT_OFFS:
        accepted = right[confidences >= cut_off]
        if len(accepted) >= _LEAST_ROWS and accepted.mean() >= _ACCEPTABLE:
            yield (
                f"From a confidence of {cut_off:g}, they were right in {accepted.sum():,} of {len(accepted):,} "
                f"({accepted.mean():.1%}). To accept such rows, give `ocgl predict` --accept-from {cut_off:g}."
            )
            break
    else:
        if np.count_nonzero(~np.isnan(confidences)) >= _LEAST_ROWS:  # fewer rows could never show a cut-off
            yield (
                "No confidence is high enough yet to accept rows unchecked. "
                f"That takes {_ACCEPTABLE:.0%} right among at least {_LEAST_ROWS} of the surest rows."
            )
    yield "This holds for other nodes only if the rows were a random sample, as from `ocgl predict --sample`."
