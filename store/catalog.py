"""The two keys that belong to no single graph: the list of graphs, and the list of running workers."""

from ocgl.schema import limits
from ocgl.schema.errors import Refused
from ocgl.store.client import RedisClient, pairs
from ocgl.store.leases import LIFETIME
from ocgl.store.log import GraphLog

GRAPHS, WORKERS = "ocgl:graphs", "ocgl:workers"
# A name that was listed more recently than this is never removed, since its graph may be about to be created.
_CREATION_MILLISECONDS = 10_000
_NO_LIMIT = 2**31


class Catalog:
    """Reads and changes the lists of graphs and workers, for the API and for the workers.

    In a cluster, the list and a graph's own keys may be on different servers, so they can't change in one step.
    A name is therefore listed before its graph is created, and removed after the graph is deleted. The list may
    hold a name without a graph, but it never misses a graph.
    """

    def __init__(self, server: RedisClient) -> None:
        self.server = server

    async def listed(self) -> list[str]:
        """Return every listed name, oldest first, including those whose graph doesn't exist."""
        return [name.decode() for name in await self.server.call(GRAPHS, "ZRANGE", GRAPHS, 0, -1)]

    async def names(self) -> list[str]:
        """Return the names of the graphs that exist, oldest first."""
        return [name for name in await self.listed() if await self._exists(name)]

    async def _exists(self, name: str) -> bool:
        return await GraphLog(self.server, name).fields("head") != [None]

    async def register(self, name: str, limit: int = limits.GRAPHS, wait_for: int = 0) -> None:
        """List the name of a graph that is about to be created, or refuse with 507 if there are too many."""
        if await self.server.script("register_graph", [GRAPHS], name, limit, wait_for=wait_for):
            return
        # The list may be full of names whose graphs were never created. Remove those, and try once more.
        now = int((await self.server.call(GRAPHS, "TIME"))[0]) * 1_000
        for old in await self.server.call(
            GRAPHS, "ZRANGE", GRAPHS, 0, now - _CREATION_MILLISECONDS, "BYSCORE"
        ):
            await self.unregister(old.decode())
        if not await self.server.script("register_graph", [GRAPHS], name, limit, wait_for=wait_for):
            raise Refused(f"A service holds at most {limit} graphs; delete one first.", 507)

    async def ensure_listed(self, name: str) -> None:
        """Make sure that an existing graph is listed, whatever the limit."""
        await self.register(name, _NO_LIMIT)

    async def unregister(self, name: str) -> None:
        """Remove a name from the list, unless its graph exists or is created during this call."""
        if not await self._exists(name):
            await self.server.call(GRAPHS, "ZREM", GRAPHS, name)
            if await self._exists(name):
                await self.ensure_listed(name)

    async def workers(self) -> dict[str, bool]:
        """Return the running workers by name, and for each whether it has the memory for another graph."""
        listed = await self.server.script("list_workers", [WORKERS])
        return {name.decode(): bool(has_room) for name, has_room in pairs(listed)}

    async def register_worker(self, worker: str, has_room: bool) -> None:
        """List a worker for the lifetime of one lease. Its heartbeat repeats this while it runs."""
        await self.server.script("list_workers", [WORKERS], worker, int(LIFETIME * 1_000), int(has_room))

    async def unregister_worker(self, worker: str) -> None:
        await self.server.call(WORKERS, "HDEL", WORKERS, worker)
