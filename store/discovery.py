"""Finds the Redis servers behind a URL, and reads how much memory each of them uses."""

from contextlib import suppress

from ocgl.store.client import RedisClient, RedisUnavailable
from ocgl.store.connection import Address


async def discover(server: RedisClient) -> list[Address]:
    """Return the address of every server. The client remembers them, so that it can go on if one of them fails."""
    if (await server.info(None)).get("cluster_enabled") == "1":
        slots = await server.call_server(None, "CLUSTER", "SLOTS")
        named = (node[:2] for slot in slots for node in slot[2:])
        nodes = {server.node_address(host and host.decode(), port, None) for host, port in named}
        # A lone node is the one in the URL, and may not know the port under which it is reached.
        server.addresses = [None, *sorted(nodes)] if len(nodes) > 1 else [None]
    return list(server.addresses)


async def memory_use(server: RedisClient) -> dict[str, tuple[int, int]]:
    """Return the bytes in use and the limit (0 for none) of each server that answers.

    The keys are "host:port" in a cluster, and "redis" for a single server.
    """
    found = {}
    for address in [known for known in server.addresses if known] or server.addresses:
        with suppress(RedisUnavailable):
            found[f"{address[0]}:{address[1]}" if address else "redis"] = await server.memory(address)
    return found
