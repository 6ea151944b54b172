"""Counts how the labels of a file differ from those that a graph has stored."""

from collections import Counter
from collections.abc import Sequence

from ocgl.cli.confirmation import is_large_part
from ocgl.cli.display import counted, short_list
from ocgl.cli.stored_nodes import StoredNodes
from ocgl.schema.errors import quoted
from ocgl.schema.labels import Label, class_name


class LabelChanges:
    """The counts behind the question that `ocgl load` and `ocgl label` ask, and behind their summaries.

    Attributes:
        added: The labels for nodes that had none.
        kept: The labels that equal the stored ones.
        overwritten: The number of changed labels for each pair of an old and a new class.
    """

    def __init__(self, stored: StoredNodes) -> None:
        self._stored = stored
        self.added = self.kept = 0
        self.overwritten: Counter[tuple[str, str | None]] = Counter()

    def count(self, ids: Sequence[str], labels: Sequence[Label | None]) -> None:
        """Adds some of the labels that would be sent to the counts. None withdraws a label."""
        for old, label in zip(self._stored.classes(ids), labels, strict=True):
            new = None if label is None else class_name(label)
            if old == new:
                self.kept += 1
            elif old is None:
                self.added += 1
            else:
                self.overwritten[old, new] += 1

    @property
    def is_drastic(self) -> bool:
        """Whether any class would lose a large part of its labels. Each counts alone, to protect rare ones.

        The default label is there to be replaced by a real one, so that is no loss.
        """
        lost = Counter[str]()
        for (old, new), count in self.overwritten.items():
            if old != self._stored.default_class or new is None:
                lost[old] += count
        return any(is_large_part(count, self._stored.class_sizes[old]) for old, count in lost.items())

    def consequences(self, may_be_guesses: bool) -> list[str]:
        """Returns the overwriting that needs a question: a drastic one, or any by what may be a model's guesses."""
        if may_be_guesses and self.overwritten:
            return [f"overwrite {self.describe_overwritten()} with what look like a model's predictions"]
        return [f"overwrite {self.describe_overwritten()}"] if self.is_drastic else []

    def describe_overwritten(self) -> str:
        """Returns a phrase such as `3 stored labels (2 from 'ok' to 'fraud', 1 from 'ok' to none)`."""
        pairs = (
            f"{count:,} from {quoted(old)} to {'none' if new is None else quoted(new)}"
            for (old, new), count in self.overwritten.most_common()
        )
        return f"{counted(self.overwritten.total(), 'stored label')} ({short_list(pairs, 3)})"
