"""Finds the rows of a sheet of predictions whose `label` was edited, where a `correction` should have been written.

The sheet doesn't say what was first printed, so its labels are compared with the model's present predictions.
"""

from ocgl.cli.confirmation import confirm
from ocgl.cli.display import counted, note, progress, short_list
from ocgl.client import Client
from ocgl.schema.errors import Refused, quoted
from ocgl.schema.labels import class_name
from ocgl.streams.tables.label_file import LabelFile

_SAME_CONFIDENCE = 1e-4  # rounding stays below this, and a model that has changed seldom does


def check_unedited(client: Client, file: str, sheet: LabelFile, yes: bool) -> None:
    """Asks if an uncorrected row's label was surely edited, or refuses if there is no correction to go ahead with.

    That is sure if the row has another label than the model's, with the very confidence that the model still has. A
    few confidences agree by chance, so most of the sheet's must.
    """
    if not sheet.guesses:
        return
    with progress("Comparing"):
        predictions = client.predict(list(sheet.guesses))["predictions"] or ()
    differing, unchanged = [], set()
    for (node, guess), present in zip(sheet.guesses.items(), predictions, strict=False):
        if abs((present["confidence"] or 0) - guess.confidence) < _SAME_CONFIDENCE:
            unchanged.add(node)
        label = present["label"]
        if label is not None and node not in sheet.labels and class_name(label) != class_name(guess.label):
            differing.append(node)
    edited = [node for node in differing if node in unchanged and 2 * len(unchanged) >= len(sheet.guesses)]
    cure = f"Only the column {quoted(sheet.column)} is sent, so write your labels there."
    if not edited:
        if differing:
            note(f"The model now predicts otherwise, so edits in the column 'label' can't be found. {cure}")
        return
    where = f"{counted(len(edited), 'row')} without a correction ({short_list(map(quoted, edited), 3)})"
    if not sheet.labels:
        raise Refused(f"In {file}, the label in {where} was edited. {cure}")
    if yes:
        note(f"Warning: the label in {where} was edited. {cure}")
    else:
        confirm(f"In {file}, the label in {where} was edited, and would be left out. {cure}", yes)
