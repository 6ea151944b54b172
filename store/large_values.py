"""Moves a large value into Redis and out again in pieces, which are kept in a list under a key of their own.

Redis serves no one else while it copies a value or writes it to its file, and every query passes through it. In one
piece, the largest request would keep them all waiting for a few tenths of a second.
"""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

from ocgl.store.client import RedisClient

PIECE_BYTES = 2 * 2**20  # Redis takes about 10 ms to store and sync one


class LargeValue(NamedTuple):
    """Where the pieces of a value are. They expire unless the key is made permanent."""

    key: str
    pieces: int

    def to_bytes(self) -> bytes:
        """Return the reference that stands for the value. Like every key, it begins with `ocgl:`."""
        return f"{self.key} {self.pieces}".encode()

    @staticmethod
    def referred_to(data: bytes) -> "LargeValue | None":
        """Return the value that these bytes stand for, or None if they are a message or an event themselves."""
        if not data.startswith(b"ocgl:"):
            return None
        key, pieces = data.decode().split()
        return LargeValue(key, int(pieces))

    @staticmethod
    def at(key: str, size: int) -> "LargeValue":
        """Return the place for a value of `size` bytes under a key. Nothing is stored yet."""
        return LargeValue(key, -(-size // PIECE_BYTES))

    async def store(self, run_script: Callable[..., Awaitable[Any]], parts: Sequence[bytes]) -> None:
        """Store the value that the parts make up, with `RedisClient.script` or `script_if_room`."""
        unsent = bytearray()
        for part in parts:
            for start in range(0, len(part), PIECE_BYTES):
                unsent += part[start : start + PIECE_BYTES]
                if len(unsent) >= PIECE_BYTES:
                    await run_script("stage_piece", [self.key], bytes(unsent[:PIECE_BYTES]))
                    del unsent[:PIECE_BYTES]
        if unsent:
            await run_script("stage_piece", [self.key], bytes(unsent))

    async def read(self, server: RedisClient) -> bytes | None:
        """Return the value, or None if it has expired or was deleted."""
        pieces = [await server.call(self.key, "LINDEX", self.key, place) for place in range(self.pieces)]
        return b"".join(pieces) if all(pieces) else None

    async def discard(self, server: RedisClient) -> None:
        """Delete the pieces, unless they have been made permanent."""
        await server.call(self.key, "EXPIRE", self.key, 0, "XX")
