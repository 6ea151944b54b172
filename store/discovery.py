"""Which servers are behind a URL, and what each says of itself."""

from contextlib import suppress

from ocgl.store.client import RedisClient, RedisUnavailable
from ocgl.store.connection import Address


async def discover(server: RedisClient) -> list[Address]:
    """A cluster's servers are remembered, so that any of them can be asked later."""
    if (await server.info(None)).get("cluster_enabled") == "1":
        slots = await server.ask(None, "CLUSTER", "SLOTS")
        named = (node[:2] for slot in slots for node in slot[2:])
        nodes = {server.node(host and host.decode(), port, None) for host, port in named}
        # A lone node is the one in the URL, and may not know the port under which it is reached.
        server.addresses = [None, *sorted(nodes)] if len(nodes) > 1 else [None]
    return list(server.addresses)


async def memory_use(server: RedisClient) -> dict[str, tuple[int, int]]:
    """The bytes that each server that answers uses, and its limit or 0. A lone server is called `redis`."""
    found = {}
    for address in [known for known in server.addresses if known] or server.addresses:
        with suppress(RedisUnavailable):
            found[f"{address[0]}:{address[1]}" if address else "redis"] = await server.memory(address)
    return found
