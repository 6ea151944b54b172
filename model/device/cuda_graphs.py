"""Records a calculation of many small GPU operations as one CUDA graph, and replays it.

For a small batch, launching the operations one by one takes longer than running them.
"""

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
# A batch size is recorded at its eighth use. Recording costs several runs, and any new solution discards it.
USES = 8
_recording_lock = Lock()


@cache
def _stream() -> torch.cuda.Stream:
    """Return the stream on which everything is recorded, since the default stream can't record."""
    return torch.cuda.Stream()


@contextmanager
def _isolated_recording() -> Iterator[None]:
    """Keep a recording independent of the earlier and later ones.

    Recordings on one stream would share cuBLAS's workspace, which is freed with any one of them. After it is
    cleared, each gets a workspace in its own memory pool. The garbage collector is paused because freeing an old
    recording would invalidate the one in progress.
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
    """One recording of a calculation, with the input and output tensors that every replay uses.

    It shares the memory for its intermediate results with the recording `sharing`, if there is one.
    """

    def __init__(self, calculation: Calculation, inputs: list[Tensor], sharing: "CudaGraph | None") -> None:
        self.inputs, self.graph = inputs, torch.cuda.CUDAGraph()
        pool = sharing.graph.pool() if sharing else None
        with _recording_lock, torch.cuda.stream(_stream()):
            torch.cuda.synchronize()
            calculation(*inputs)  # a library's first use of a stream or a shape can't be recorded
            with _isolated_recording(), torch.cuda.graph(self.graph, pool, _stream(), "thread_local"):
                self.outputs = calculation(*inputs)

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        """Replay on at most as many rows as were recorded. Spare rows keep old values, and are cut off."""
        count = len(inputs[0])
        for recorded, given in zip(self.inputs, inputs, strict=True):
            recorded[:count] = given
        self.graph.replay()
        return [output[:count] for output in self.outputs]


class CudaGraphCache:
    """The recordings of one calculation, for batches of up to 1, 4, 16, ... rows. A GPU's scorer uses one."""

    def __init__(self) -> None:
        self.recordings: dict[tuple, CudaGraph] = {}  # by the shapes of their inputs
        self._uses: Counter[tuple] = Counter()
        self._captured: Sequence[Tensor] = ()
        self._failed = False

    def run(
        self, calculation: Calculation, captured: Sequence[Tensor], largest: int, *inputs: Tensor
    ) -> Sequence[Tensor]:
        """Return `calculation(*inputs)`, from a recording if there is one. It is valid until the next run.

        Each row of the outputs must depend only on the same row of the inputs. `captured` are all the other
        tensors that the calculation reads. They may change in place, but if one is replaced by another tensor,
        the recordings are discarded. No batch of more than `largest` rows is recorded.
        """
        if len(captured) != len(self._captured) or not all(map(is_, captured, self._captured)):
            self.recordings, self._uses, self._captured = {}, Counter(), captured
        size = _next_power_of_four(len(inputs[0]))
        shapes = tuple((size, *each.shape[1:]) for each in inputs)
        self._uses[shapes] += 1
        if self._uses[shapes] == USES and size <= largest and not self._failed:
            blanks = [each.new_zeros(shape) for each, shape in zip(inputs, shapes, strict=True)]
            earlier = next(iter(self.recordings.values()), None)
            try:
                self.recordings[shapes] = CudaGraph(calculation, blanks, earlier)
            except Exception:  # such as a lack of memory
                log.exception("A CUDA graph could not be recorded; this model goes on without them")
                self._failed = True
        return self.recordings.get(shapes, calculation)(*inputs)


def _next_power_of_four(count: int) -> int:
    return 4 ** (((count - 1).bit_length() + 1) // 2)
