"""Runs many trials on one data set, in parallel, and saves each result so that an interrupted evaluation resumes."""

import multiprocessing
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import asdict, dataclass
from functools import cache, cached_property
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np
import orjson
import torch
from xxhash import xxh3_128

from ocgl import evaluation, model, schema, streams
from ocgl.evaluation.methods import method_of, run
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
        progress: Is called with the number of trials finished and their total, at the start and after each.
    """

    dataset: Dataset
    device: str = "cpu"
    folder: Path | None = None
    jobs: int = 1
    progress: Callable[[int, int], None] = lambda done, total: None

    def results(self, trials: Sequence[Trial]) -> list[TrialResult]:
        """Returns each trial's result, in order. Equal trials run once."""
        keys = [self._key(trial) for trial in trials]
        distinct = dict(zip(keys, trials, strict=True))
        results = self._load(list(distinct))
        self.progress(len(results), len(distinct))
        missing = {key: trial for key, trial in distinct.items() if key not in results}
        for key, result in self._run_all(missing):
            results[key] = result
            self._save(key, result)
            self.progress(len(results), len(distinct))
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
            futures = {pool.submit(_run_in_process, trial): key for key, trial in trials.items()}
            yield from ((futures[future], future.result()) for future in as_completed(futures))
        finally:
            pool.shutdown(cancel_futures=True)

    def _key(self, trial: Trial) -> str:
        """Returns a hash of the trial and the device. If results are saved, it also covers the data and the code."""
        digest = xxh3_128(orjson.dumps([asdict(trial), self.device], option=orjson.OPT_SORT_KEYS))
        if self.folder:
            digest.update(self._dataset_digest + _source_digest(method_of(trial).Learner))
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
def _source_digest(Learner: type | None) -> bytes:
    """Returns a digest of the code that a result depends on.

    That is four of ocgl's packages, and the files that define the learner's methods, which may be a user's own.
    """
    packages = evaluation, model, schema, streams
    files = {file for package in packages for file in Path(package.__path__[0]).rglob("*.py")}
    members = [member for owner in getattr(Learner, "__mro__", ()) for member in vars(owner).values()]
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


def _run_in_process(trial: Trial) -> TrialResult:
    return _run_one(trial=trial, **_process_arguments)
