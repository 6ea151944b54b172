"""A calculation of many small steps as one CUDA graph, since launching them takes longer than they do."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from operator import is_
from threading import Lock

import torch
from torch import Tensor

log = logging.getLogger(__name__)
Calculation = Callable[..., Sequence[Tensor]]
USES = 8  # of a size, before it is worth recording
_one_at_a_time = Lock()


@cache
def _stream() -> torch.cuda.Stream:
    """One for all recordings, since each stream gets a workspace of many megabytes."""
    return torch.cuda.Stream()


class Recording:
    def __init__(self, calculation: Calculation, inputs: list[Tensor]) -> None:
        self.inputs, self.graph = inputs, torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        with _one_at_a_time, torch.cuda.stream(_stream()):
            calculation(*inputs)  # cuBLAS sets itself up on a stream's first use, which can't be recorded
            with torch.cuda.graph(self.graph, stream=_stream(), capture_error_mode="thread_local"):
                self.outputs = calculation(*inputs)

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        """The rows past the inputs' are left from earlier calls, and cut off again."""
        count = len(inputs[0])
        for place, given in zip(self.inputs, inputs, strict=True):
            place[:count] = given
        self.graph.replay()
        return [output[:count] for output in self.outputs]


class Replays:
    """The recordings of one calculation, for batches of up to 1, 4, 16, ... rows."""

    def __init__(self) -> None:
        self.recordings: dict[tuple, Recording] = {}
        self._uses: Counter[tuple] = Counter()
        self._read: Sequence[Tensor] = ()
        self._failed = False

    def run(self, calculation: Calculation, read: Sequence[Tensor], *inputs: Tensor) -> Sequence[Tensor]:
        """Its outputs hold until the next run. Each of their rows must depend on that row of the inputs alone.

        `read` are the other tensors that it reads. They may change in place; if one is replaced, so are the
        recordings.
        """
        if len(read) != len(self._read) or not all(map(is_, read, self._read)):
            self.recordings, self._uses, self._read = {}, Counter(), read
        size = 4 ** (((len(inputs[0]) - 1).bit_length() + 1) // 2)
        shapes = tuple((size, *each.shape[1:]) for each in inputs)
        self._uses[shapes] += 1
        if self._uses[shapes] == USES and not self._failed:
            blanks = [each.new_zeros(shape) for each, shape in zip(inputs, shapes, strict=True)]
            try:
                self.recordings[shapes] = Recording(calculation, blanks)
            except RuntimeError:  # such as a lack of memory
                log.exception("A CUDA graph could not be recorded; this model goes on without them")
                self._failed = True
        return self.recordings.get(shapes, calculation)(*inputs)
