"""Runs many trials on one data set, in parallel, and saves each result so that an interrupted evaluation resumes."""

import multiprocessing
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from types import FunctionType
from typing import Any

import cloudpickle
import numpy as np
import orjson
import torch
from xxhash import xxh3_128

from ocgl import evaluation, model, schema, streams
from ocgl.evaluation.methods import method_of, run
from ocgl.evaluation.progress import Progress, no_progress
from ocgl.evaluation.trial import LearnerFailed, Trial, TrialResult
from ocgl.streams.datasets.dataset import Dataset

_HASHED_AT_ONCE = 4_096  # nodes; this bounds the memory that hashing a data set's features takes

# In a process of the pool, the data set and the device. They are sent once, and not with each trial.
_process_arguments: dict[str, Any] = {}


@dataclass(frozen=True, eq=False)
class TrialRunner:
    """Runs trials, or reads their results if they were saved earlier.

    Attributes:
        dataset: The data set of every trial.
        device: The torch device to train on.
        folder: Where each result is saved as a JSON file, or None to save nothing.
        jobs: How many trials run at once. With more than one, each runs in a separate process on one thread.
        progress: Is told of each trial that has finished.
    """

    dataset: Dataset
    device: str = "cpu"
    folder: Path | None = None
    jobs: int = 1
    progress: Progress = no_progress

    def results(self, trials: Sequence[Trial]) -> list[TrialResult]:
        """Returns each trial's result, in order. Equal trials run once."""
        keys = [self._key(trial) for trial in trials]
        distinct = dict(zip(keys, trials, strict=True))
        results = self._load(list(distinct))
        missing = {key: trial for key, trial in distinct.items() if key not in results}
        with self.progress("Runs", len(missing)) as advance:
            for key, result in self._run_all(missing):
                results[key] = result
                self._save(key, result)
                advance(1)
        return [results[key] for key in keys]

    def _load(self, keys: list[str]) -> dict[str, TrialResult]:
        """Returns the results that are saved under any of these keys, and creates the folder if it is missing."""
        if not self.folder:
            return {}
        self.folder.mkdir(parents=True, exist_ok=True)
        paths = (self.folder / f"{key}.json" for key in keys)
        return {path.stem: orjson.loads(path.read_bytes()) for path in paths if path.exists()}

    def _save(self, key: str, result: TrialResult) -> None:
        """Saves a result by a rename, so that an interruption leaves no half-written file under its name."""
        if self.folder:
            partial = self.folder / f"{key}.{os.getpid()}"
            partial.write_bytes(orjson.dumps(result))
            partial.replace(partial.with_suffix(".json"))

    def _run_all(self, trials: dict[str, Trial]) -> Iterator[tuple[str, TrialResult]]:
        """Yields each trial's key and result, in the order in which they finish."""
        if self.jobs == 1 or len(trials) < 2:
            yield from ((key, _run_one(self.dataset, trial, self.device)) for key, trial in trials.items())
            return
        context = multiprocessing.get_context("spawn")  # a forked process can't use CUDA
        pool = ProcessPoolExecutor(self.jobs, context, _start_process, (self.dataset, self.device))
        try:
            # Unlike pickle, cloudpickle can send a class that a notebook has defined.
            futures = {
                pool.submit(_run_in_process, cloudpickle.dumps(trial)): key for key, trial in trials.items()
            }
            yield from ((futures[future], future.result()) for future in as_completed(futures))
        finally:
            pool.shutdown(cancel_futures=True)

    def _key(self, trial: Trial) -> str:
        """Returns a hash of the trial and the device. If results are saved, it also covers the data and the code."""
        digest = xxh3_128(orjson.dumps([trial.described(), self.device], option=orjson.OPT_SORT_KEYS))
        given = trial.catalog.given  # the user's own classes, of which two may have one name
        if not self.folder:
            digest.update(orjson.dumps(list(map(id, given.values()))))
        else:
            classes = method_of(trial).Learner, *map(trial.catalog.find, given)
            digest.update(self._dataset_digest + cloudpickle.dumps(given) + _source_digest(classes))
        return digest.hexdigest()

    @cached_property
    def _dataset_digest(self) -> bytes:
        dataset, digest = self.dataset, xxh3_128()
        for array in (dataset.labels, dataset.edges, dataset.links, dataset.times, dataset.label_times):
            digest.update(b"" if array is None else array.tobytes())
        for nodes in np.array_split(np.arange(len(dataset)), len(dataset) // _HASHED_AT_ONCE + 1):
            digest.update(b"".join(filter(None, dataset.features(nodes).records)))
        return digest.digest()


@cache
def _source_digest(classes: tuple[Any, ...]) -> bytes:
    """Returns a digest of the code that a result depends on.

    That is four of ocgl's packages, and the files that define the methods of these classes, which may be a user's own.
    """
    packages = evaluation, model, schema, streams
    files = {file for package in packages for file in Path(package.__path__[0]).rglob("*.py")}
    owners = [owner for each in classes for owner in getattr(each, "__mro__", ())]
    members = [*classes, *(member for owner in owners for member in vars(owner).values())]
    files |= {Path(member.__code__.co_filename) for member in members if isinstance(member, FunctionType)}
    return b"".join(sorted({xxh3_128(file.read_bytes()).digest() for file in files if file.is_file()}))


def _run_one(dataset: Dataset, trial: Trial, device: str) -> TrialResult:
    """Runs a trial. In tuning, a learner's failure gives a result without a score, so that the search goes on."""
    try:
        return run(dataset, trial, device)
    except LearnerFailed as failure:
        if not trial.tuning_tasks:
            raise
        return {"aa": None, "failure": failure.detail}


def _start_process(dataset: Dataset, device: str) -> None:
    torch.set_num_threads(1)
    _process_arguments.update(dataset=dataset, device=device)


def _run_in_process(pickled: bytes) -> TrialResult:
    return _run_one(trial=cloudpickle.loads(pickled), **_process_arguments)
