"""The two global keys: which graphs there are, and which workers are running."""

from ocgl.schema import limits
from ocgl.schema.errors import Refused
from ocgl.store.client import RedisClient, pairs
from ocgl.store.leases import LIFETIME
from ocgl.store.log import GraphLog

GRAPHS, WORKERS = "ocgl:graphs", "ocgl:workers"
_CREATION = 10_000  # milliseconds within which a listed name becomes a graph


class Catalog:
    """A name is listed before its graph is made and struck off after it is deleted, so none is missed."""

    def __init__(self, server: RedisClient) -> None:
        self.server = server

    async def listed(self) -> list[str]:
        """Oldest first."""
        return [name.decode() for name in await self.server.call(GRAPHS, "ZRANGE", GRAPHS, 0, -1)]

    async def _exists(self, name: str) -> bool:
        return await GraphLog(self.server, name).fields("head") != [None]

    async def names(self) -> list[str]:
        return [name for name in await self.listed() if await self._exists(name)]

    async def register(self, name: str, limit: int = limits.GRAPHS, wait_for: int = 0) -> None:
        if await self.server.script("enlist", [GRAPHS], name, limit, wait_for=wait_for):
            return
        # The list may be full of names whose graphs were never made.
        now = int((await self.server.call(GRAPHS, "TIME"))[0]) * 1_000
        for old in await self.server.call(GRAPHS, "ZRANGE", GRAPHS, 0, now - _CREATION, "BYSCORE"):
            await self.unregister(old.decode())
        if not await self.server.script("enlist", [GRAPHS], name, limit, wait_for=wait_for):
            raise Refused(f"A service holds at most {limit} graphs; delete one first.", 507)

    async def keep(self, name: str) -> None:
        """List a graph that exists, whatever the limit."""
        await self.register(name, 2**31)

    async def unregister(self, name: str) -> None:
        """Unless the graph exists, or has been made again meanwhile."""
        if not await self._exists(name):
            await self.server.call(GRAPHS, "ZREM", GRAPHS, name)
            if await self._exists(name):
                await self.keep(name)

    async def workers(self, announce: str | None = None, room: bool = True) -> dict[str, bool]:
        """The running workers, and whether each has memory for another graph."""
        args = (announce, int(LIFETIME * 1_000), int(room)) if announce else ()
        flat = await self.server.script("workers", [WORKERS], *args)
        return {name.decode(): bool(free) for name, free in pairs(flat)}

    async def retire(self, worker: str) -> None:
        await self.server.call(WORKERS, "HDEL", WORKERS, worker)
