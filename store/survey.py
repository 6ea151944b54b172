"""Which servers are behind a URL, and what each says of itself."""

from contextlib import suppress
from typing import Any

from ocgl.store.server import Away, Server
from ocgl.store.wire import Address


async def ask(server: Server, address: Address, *command: str) -> Any:
    wire, reply = await server.at(address, *command)
    wire.close()
    return reply


async def info(server: Server, address: Address, section: str = "default") -> dict[str, str]:
    lines = (await ask(server, address, "INFO", section)).decode().splitlines()
    return dict(line.split(":", 1) for line in lines if ":" in line)


async def discover(server: Server) -> list[Address]:
    """A cluster's servers are remembered, so that any of them can be asked later."""
    if (await info(server, None, "cluster")).get("cluster_enabled") == "1":
        slots = await ask(server, None, "CLUSTER", "SLOTS")
        nodes = {(node[0].decode(), node[1]) for slot in slots for node in slot[2:] if node[0]}
        server.addresses = [None, *sorted(nodes)]
    return list(server.addresses)


async def memory_use(server: Server) -> dict[str, tuple[int, int]]:
    """The bytes that each server that answers uses, and its limit or 0. A lone server is called `redis`."""
    found = {}
    for address in [known for known in server.addresses if known] or server.addresses:
        with suppress(Away):
            memory = await info(server, address, "memory")
            name = f"{address[0]}:{address[1]}" if address else "redis"
            found[name] = int(memory["used_memory"]), int(memory["maxmemory"])
    return found
