"""A calculation of many small steps as one CUDA graph, since launching them takes longer than they do."""

import gc
import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from operator import is_
from threading import Lock

import torch
from torch import Tensor

log = logging.getLogger(__name__)
Calculation = Callable[..., Sequence[Tensor]]
USES = 8  # of a size, before it is worth recording
_one_at_a_time = Lock()
_stream = cache(lambda: torch.cuda.Stream())


@contextmanager
def _undisturbed() -> Iterator[None]:
    """Keeps a recording apart from the others.

    Those of one stream would share cuBLAS's workspace, which is freed with any of them; after clearing it,
    each gets one in its own pool. And collecting an old recording would void the one at hand.
    """
    collecting = gc.isenabled()
    gc.disable()
    torch._C._cuda_clearCublasWorkspaces()
    try:
        yield
    finally:
        torch._C._cuda_clearCublasWorkspaces()
        if collecting:
            gc.enable()


class CudaGraph:
    def __init__(self, calculation: Calculation, inputs: list[Tensor], beside: "CudaGraph | None") -> None:
        """It shares the memory for its steps with the one `beside` it."""
        self.inputs, self.graph = inputs, torch.cuda.CUDAGraph()
        pool = beside.graph.pool() if beside else None
        with _one_at_a_time, torch.cuda.stream(_stream()):
            torch.cuda.synchronize()
            calculation(*inputs)  # the libraries' first use of a stream or a shape can't be recorded
            with _undisturbed(), torch.cuda.graph(self.graph, pool, _stream(), "thread_local"):
                self.outputs = calculation(*inputs)

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        """The rows past the inputs' are left from earlier calls, and cut off again."""
        count = len(inputs[0])
        for place, given in zip(self.inputs, inputs, strict=True):
            place[:count] = given
        self.graph.replay()
        return [output[:count] for output in self.outputs]


class CudaGraphCache:
    """The recordings of one calculation, for batches of up to 1, 4, 16, ... rows."""

    def __init__(self) -> None:
        self.recordings: dict[tuple, CudaGraph] = {}
        self._uses: Counter[tuple] = Counter()
        self._read: Sequence[Tensor] = ()
        self._failed = False

    def run(
        self, calculation: Calculation, read: Sequence[Tensor], largest: int, *inputs: Tensor
    ) -> Sequence[Tensor]:
        """Its outputs hold until the next run. Each of their rows must depend on that row of the inputs alone.

        `read` are the other tensors that it reads. They may change in place; if one is replaced, so are the
        recordings. No size above `largest` is recorded.
        """
        if len(read) != len(self._read) or not all(map(is_, read, self._read)):
            self.recordings, self._uses, self._read = {}, Counter(), read
        size = 4 ** (((len(inputs[0]) - 1).bit_length() + 1) // 2)
        shapes = tuple((size, *each.shape[1:]) for each in inputs)
        self._uses[shapes] += 1
        if self._uses[shapes] == USES and size <= largest and not self._failed:
            blanks = [each.new_zeros(shape) for each, shape in zip(inputs, shapes, strict=True)]
            try:
                self.recordings[shapes] = CudaGraph(
                    calculation, blanks, next(iter(self.recordings.values()), None)
                )
            except Exception:  # such as a lack of memory
                log.exception("A CUDA graph could not be recorded; this model goes on without them")
                self._failed = True
        return self.recordings.get(shapes, calculation)(*inputs)
