"""Runs many trials on one data set, in several processes, and keeps each result so that a sweep resumes."""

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
from ocgl.evaluation.online import LearnerFailed
from ocgl.evaluation.trial import Result, Trial
from ocgl.streams.datasets.dataset import Dataset

_inherited: dict[str, Any] = {}  # what a worker process is given at its start


@dataclass(frozen=True, eq=False)
class TrialRunner:
    dataset: Dataset
    device: str = "cpu"
    folder: Path | None = None
    jobs: int = 1
    progress: Callable[[int, int], None] = lambda done, total: None

    def results(self, trials: Sequence[Trial]) -> list[Result]:
        keys = [self._key(trial) for trial in trials]
        found, waiting = {}, dict(zip(keys, trials, strict=True))
        if self.folder:
            self.folder.mkdir(parents=True, exist_ok=True)
            saved = (self.folder / f"{key}.json" for key in waiting)
            found = {path.stem: orjson.loads(path.read_bytes()) for path in saved if path.exists()}
        self.progress(len(found), len(waiting))
        for key, result in self._finished({key: t for key, t in waiting.items() if key not in found}):
            found[key] = result
            if self.folder:
                partial = self.folder / f"{key}.{os.getpid()}"
                partial.write_bytes(orjson.dumps(result))
                partial.replace(partial.with_suffix(".json"))
            self.progress(len(found), len(waiting))
        return [found[key] for key in keys]

    def _finished(self, trials: dict[str, Trial]) -> Iterator[tuple[str, Result]]:
        if self.jobs == 1 or len(trials) < 2:
            yield from ((key, _attempt(self.dataset, trial, self.device)) for key, trial in trials.items())
            return
        context = multiprocessing.get_context("spawn")  # a forked process can't use CUDA
        pool = ProcessPoolExecutor(self.jobs, context, _start, (self.dataset, self.device))
        try:
            futures = {pool.submit(_work, trial): key for key, trial in trials.items()}
            yield from ((futures[future], future.result()) for future in as_completed(futures))
        finally:
            pool.shutdown(cancel_futures=True)

    def _key(self, trial: Trial) -> str:
        """Changes with the trial, the device, the data and the code."""
        digest = xxh3_128(orjson.dumps([asdict(trial), self.device], option=orjson.OPT_SORT_KEYS))
        if self.folder:
            digest.update(self._fingerprint + _source(method_of(trial).Learner))
        return digest.hexdigest()

    @cached_property
    def _fingerprint(self) -> bytes:
        dataset, digest = self.dataset, xxh3_128()
        for array in (dataset.labels, dataset.edges, dataset.times, dataset.label_times):
            digest.update(b"" if array is None else array.tobytes())
        for nodes in np.array_split(np.arange(len(dataset)), len(dataset) // 4_096 + 1):
            digest.update(b"".join(filter(None, dataset.features(nodes).records)))
        return digest.digest()


@cache
def _source(Learner: type | None) -> bytes:
    """A digest of the code that a result depends on: these packages, and the files of the learner's methods."""
    packages = evaluation, model, schema, streams
    files = {file for package in packages for file in Path(package.__path__[0]).rglob("*.py")}
    members = [member for owner in getattr(Learner, "__mro__", ()) for member in vars(owner).values()]
    files |= {Path(member.__code__.co_filename) for member in members if isinstance(member, FunctionType)}
    return b"".join(sorted({xxh3_128(file.read_bytes()).digest() for file in files if file.is_file()}))


def _attempt(dataset: Dataset, trial: Trial, device: str) -> Result:
    try:
        return run(dataset, trial, device)
    except LearnerFailed as failure:
        if not trial.tuning:
            raise
        return {"aa": None, "failure": failure.detail}


def _start(dataset: Dataset, device: str) -> None:
    torch.set_num_threads(1)
    _inherited.update(dataset=dataset, device=device)


def _work(trial: Trial) -> Result:
    return _attempt(trial=trial, **_inherited)
