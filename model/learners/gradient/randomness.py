"""Makes a user's model repeatable, although its initial weights and its dropout draw on torch's default generators."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

# Those generators belong to the whole process, and each graph has its own thread. Whatever draws on them holds this.
RANDOM_LOCK = threading.RLock()


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Makes torch's random numbers in the block depend on the seed alone, and leaves those outside it as they were."""
    gpus = [device] if device.type == "cuda" else []
    with RANDOM_LOCK, torch.random.fork_rng(gpus):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            torch.cuda.default_generators[gpu.index].manual_seed(seed)
        yield
