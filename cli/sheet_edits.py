"""Finds the rows of a sheet of predictions whose `label` was edited, where a `correction` should have been written.

The sheet doesn't say what was first printed, so its labels are compared with the model's present predictions.
"""

from collections.abc import Mapping

from ocgl.cli.confirmation import confirm
from ocgl.cli.display import counted, note, progress, short_list
from ocgl.client import Client
from ocgl.schema.errors import quoted
from ocgl.schema.labels import class_name
from ocgl.streams.tables.label_file import Guess

_SAME_CONFIDENCE = 1e-4  # rounding stays below this, and a model that has changed seldom does


def check_unedited(client: Client, file: str, guesses: Mapping[str, Guess], yes: bool) -> None:
    """Warns of uncorrected rows whose label isn't the model's, and asks if one of them was surely edited.

    That is sure if the row has another label than the model's, with the very confidence that the model still has.
    """
    with progress("Comparing"):
        predictions = client.predict(list(guesses))["predictions"] or ()
    differing, edited = [], []
    for (node, guess), present in zip(guesses.items(), predictions, strict=False):
        if present["label"] is not None and class_name(present["label"]) != class_name(guess.label):
            differing.append(node)
            if abs((present["confidence"] or 0) - guess.confidence) < _SAME_CONFIDENCE:
                edited.append(node)
    if not differing:
        return
    rows = edited or differing
    where = f"{counted(len(rows), 'row')} without a correction ({short_list(map(quoted, rows), 3)})"
    cure = "Only the column 'correction' is sent, so write your labels there."
    if not edited:
        note(f"Warning: the label in {where} was edited, or the model has changed its mind. {cure}")
    elif yes:
        note(f"Warning: the label in {where} was edited. {cure}")
    else:
        confirm(f"In {file}, the label in {where} was edited, and would be left out. {cure}", yes)
