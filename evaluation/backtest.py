"""The backtest: replays a user's table into new graphs in this process, one for each model that is to be compared."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ocgl.evaluation.past_graph import PastGraph
from ocgl.evaluation.progress import Progress
from ocgl.evaluation.replay import Replay
from ocgl.evaluation.sources import as_files, open_table
from ocgl.evaluation.trial import LearnerFailed, learner_names
from ocgl.model.learners import Catalog, checked_options
from ocgl.schema.errors import Refused, quoted
from ocgl.schema.labels import Label, class_name
from ocgl.schema.settings import Settings, seconds
from ocgl.schema.values import name_key
from ocgl.streams.datasets.dataset import UNLABELLED, Dataset, Nodes
from ocgl.streams.stream import Order, Stream
from ocgl.streams.tables.column_names import matching_columns
from ocgl.streams.tables.edge_file import EdgeFile
from ocgl.streams.tables.options import TableOptions
from ocgl.streams.tables.table import Table
from ocgl.streams.tables.to_dataset import table_dataset

_CHALLENGER = "challenger"  # the name of its row


@dataclass(frozen=True)
class Run:
    """One model's two passes over a table: with the edges, and without. A table that has no edges needs only one."""

    name: str
    settings: Settings
    linked: Replay
    features_only: Replay


@dataclass(frozen=True)
class Backtest:
    """Says how a table is to be replayed.

    Attributes:
        learners: The learners to compare, as a `LocalGraph` takes them.
        settings: The graphs' other settings, as a `LocalGraph` takes them. Each option goes to the learners that have
            it, and a challenger is replayed like one more learner. `default_label` may also be just a label. It is
            then sent for each row that has none, as if the table had it.
        reading: What the table's columns are for.
        amount: The column that says how much is at stake in each row.
        order: The order in which the rows arrive.
        batch_size: The most rows in a request.
    """

    learners: Sequence[Any]
    settings: Mapping[str, Any]
    reading: TableOptions
    amount: str | None = None
    order: Order = "time"
    batch_size: int = 50

    def run(self, data: Any, device: str, progress: Progress) -> list[Run]:
        """Reads a file or a data frame, and replays it for each model."""
        catalog = Catalog()
        models = self._models(catalog)  # first, so that a wrong setting is refused before a long file is read
        shared = next(iter(models.values()))
        with as_files(data, self.reading) as (path, reading):
            reading, unread = self._without_unread(reading)
            table = open_table(path, reading, self.order, progress)
            _require_ignored(table, {name for settings in models.values() for name in settings.ignore})
            default = shared.default_label.label if shared.default_label else self._plain_default()
            dataset = table_dataset(table, None if default is None else class_name(default), self.amount)
        stream, truth = self._stream(dataset, shared)

        def replayed(name: str, settings: Settings, edges: bool) -> Replay:
            graph = PastGraph(settings, catalog, device)
            replay = Replay(stream, graph.send, edges, truth, shared.watch)
            try:
                replay.run_to_end(name if edges else f"{name}, features only", progress, self.batch_size)
            finally:  # a graph whose learner has failed takes writes, and refuses queries
                if error := graph.status()["error"]:
                    raise LearnerFailed(f"{name}: {error}")
            return replay

        runs = []
        for name, settings in models.items():
            settings = settings.changed({"ignore": [*settings.ignore, *unread]})
            linked = replayed(name, settings, edges=True)
            alone = replayed(name, settings, edges=False) if len(dataset.neighbor_pairs) else linked
            runs.append(Run(name, settings, linked, alone))
        return runs

    def _plain_default(self) -> Label | None:
        default = self.settings.get("default_label")
        return None if isinstance(default, Mapping) else default

    def _models(self, catalog: Catalog) -> dict[str, Settings]:
        """Returns the checked settings of each model's graph, by the name of its row."""
        shared = catalog.named(self.settings)
        if self._plain_default() is not None:
            del shared["default_label"]
        options, challenger = shared.pop("options", {}), shared.pop("challenger", None)
        learners = {
            name: catalog.named({"learner": learner})["learner"]
            for name, learner in learner_names(self.learners).items()
        }
        known = {name: catalog(learner).Options.model_fields.keys() for name, learner in learners.items()}
        unknown = set(options).difference(*known.values())  # these go to all, so that they are refused
        models = {}
        for name, learner in learners.items():
            own = {option: value for option, value in options.items() if option in {*known[name], *unknown}}
            models[name] = Settings().changed(shared | {"learner": learner, "options": own})
        if challenger is not None:
            first = next(iter(models.values()))
            models[_CHALLENGER] = (
                first.changed({"challenger": challenger}).promoted().changed({"challenger": None})
            )
        for settings in models.values():
            checked_options(settings, catalog)
        return models

    def _without_unread(self, reading: TableOptions) -> tuple[TableOptions, list[str]]:
        """Takes the names out of `reading.ignore` that the table can't leave out, and returns them for the setting.

        Those are the amount's column, which is still needed, and the edge file's types, which are no columns.
        """
        if not reading.ignore:
            return reading, []
        stored = [self.amount] if self.amount else []
        if reading.edges and Path(reading.edges).exists() and not Path(reading.edges).is_fifo():
            edge_file = EdgeFile(reading.edges, reading)
            edge_file.check(lambda edges: None)
            stored += edge_file.link_types
        unread = [name for name in reading.ignore if matching_columns(name, stored)]
        return replace(reading, ignore=[name for name in reading.ignore if name not in unread]), unread

    def _stream(self, dataset: Dataset, settings: Settings) -> tuple[Stream, Nodes | None]:
        """Returns the stream and, if they are not the labels that it sends, those that the rows are scored against.

        With the setting `default_label`, the graph gives that label itself. Whether it is right for a row is open
        until the row has the setting's age, so the rows that are younger at the end of the data are not scored.
        """
        if settings.aging and not (dataset.history and self.order == "time"):
            raise Refused(
                "--retention and --after need the rows' ages; give --time-column, and no other --order."
            )
        if not settings.default_label:
            return Stream(dataset, self.order, settings.seed), None
        assert dataset.times is not None and dataset.defaulted is not None
        end = np.nanmax(
            [dataset.times, dataset.times if dataset.label_times is None else dataset.label_times]
        )
        is_settled = dataset.times + seconds(after := settings.default_label.after) <= end
        if not is_settled.any():
            raise Refused(
                f"No row of {dataset.name} gets {after} old within its history; give a shorter --after."
            )
        sent = replace(dataset, labels=np.where(dataset.defaulted, UNLABELLED, dataset.labels))
        return Stream(sent, self.order, settings.seed), np.where(is_settled, dataset.labels, UNLABELLED)


def _require_ignored(table: Table, names: set[str]) -> None:
    """Refuses a name to ignore that the table doesn't have, since the model would silently read what was meant."""
    known = set(map(name_key, [*table.features.types, *table.link_types, *(table.options.ignore or ())]))
    for name in sorted(names):
        if name_key(name) not in known:
            raise Refused(f"{table.file.name} has no feature, text or link type {quoted(name)} to ignore.")
