"""Which workers follow which graphs. Every worker works this out alike, from the same two lists."""

from collections.abc import Iterable, Mapping

from xxhash import xxh3_64_intdigest


def place(copies: Mapping[str, int], workers: Iterable[str]) -> dict[str, list[str]]:
    """Each graph, oldest first, goes to the workers that have the fewest, so a new graph moves no other."""
    load = dict.fromkeys(workers, 0)
    placed = {}
    for graph, count in copies.items():
        ranked = sorted(
            (held, xxh3_64_intdigest(f"{graph} {worker}".encode()), worker) for worker, held in load.items()
        )
        placed[graph] = [worker for _, _, worker in ranked[:count]]
        for worker in placed[graph]:
            load[worker] += 1
    return placed
