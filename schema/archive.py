"""The stored form of a graph, and the export file that carries it.

A graph is stored as named parts (its state, its model, blocks of nodes) and feature records. An
export file is `MAGIC`, the format version (uint32), and frames. A frame is its kind (one byte), the
length (uint32) and XXH3 checksum (uint64, seeded with the kind) of its body, and the body. The last
frame counts the others.
"""

import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
from xxhash import xxh3_64_intdigest

from ocgl.schema.errors import Refused

FORMAT = 2
MAGIC = b"ocgl graph\n"
PIECE = 2**20  # bytes; a larger value would stall Redis
HEADER = MAGIC + struct.pack("<I", FORMAT)

_NAME = np.dtype([("offset", "<i8"), ("node", "<u4")])
_FRAME = struct.Struct("<cIQ")
_LARGEST_FRAME = 64 * 2**20
NAME_BYTES = _NAME.itemsize


def record_names(offsets: np.ndarray, nodes: np.ndarray) -> list[bytes]:
    names = np.empty(len(nodes), _NAME)
    names["offset"], names["node"] = offsets, nodes
    return names.view(f"V{NAME_BYTES}").tolist()


def written_at(name: bytes) -> int:
    return int.from_bytes(name[:8], "little")


def check_format(version: int) -> None:
    if not 1 <= version <= FORMAT:
        raise Refused(f"The data has format {version} and this ocgl reads up to {FORMAT}; upgrade ocgl.")


def _frame(kind: bytes, body: bytes) -> bytes:
    return _FRAME.pack(kind, len(body), xxh3_64_intdigest(body, kind[0])) + body


def pieces(data: bytes) -> Iterator[bytes]:
    return (data[start : start + PIECE] for start in range(0, max(len(data), 1), PIECE))


def batches(records: Mapping[bytes, bytes]) -> Iterator[dict[bytes, bytes]]:
    """Records in groups of about a piece's size."""
    batch: dict[bytes, bytes] = {}
    size = 0
    for name, record in records.items():
        batch[name] = record
        size += len(record) + 512  # so a group also has few enough values for a Lua call
        if size >= PIECE:
            yield batch
            batch, size = {}, 0
    if batch:
        yield batch


class ArchiveWriter:
    """Makes the frames that follow `HEADER`."""

    def __init__(self) -> None:
        self.frames = 0

    def piece(self, part: str, piece: bytes) -> bytes:
        self.frames += 1
        return _frame(b"P", part.encode() + b"\n" + piece)

    def records(self, records: Mapping[bytes, bytes]) -> bytes:
        self.frames += 1
        sizes = np.array([len(records), *map(len, records.values())], "<u4")
        return _frame(b"R", b"".join([sizes.tobytes(), *records, *records.values()]))

    def end(self) -> bytes:
        return _frame(b"E", b"%d" % self.frames)


@dataclass
class ArchiveReader:
    """Takes a file in chunks of any size, and gives `(part, piece)` pairs and dicts of records."""

    buffer: bytearray = field(default_factory=bytearray)
    frames: int = -1  # until the header is read
    ended: bool = False

    def feed(self, chunk: bytes) -> Iterator[tuple[str, bytes] | dict[bytes, bytes]]:
        buffer = self.buffer
        buffer += chunk
        if self.frames < 0:
            if not MAGIC.startswith(buffer[: len(MAGIC)]):
                raise Refused("This is not a file that ocgl export wrote.")
            if len(buffer) < len(HEADER):
                return
            check_format(int.from_bytes(buffer[len(MAGIC) : len(HEADER)], "little"))
            del buffer[: len(HEADER)]
            self.frames = 0
        while len(buffer) >= _FRAME.size:
            kind, size, checksum = _FRAME.unpack_from(buffer)
            if size <= _LARGEST_FRAME and len(buffer) < _FRAME.size + size:
                return
            body = bytes(buffer[_FRAME.size : _FRAME.size + size])
            del buffer[: _FRAME.size + size]
            try:
                if self.ended or size > _LARGEST_FRAME or xxh3_64_intdigest(body, kind[0]) != checksum:
                    raise ValueError
                item = self._read(kind, body)
            except (ValueError, IndexError):
                raise Refused("The file is damaged; export the graph again.") from None
            if item is not None:
                yield item

    def _read(self, kind: bytes, body: bytes) -> tuple[str, bytes] | dict[bytes, bytes] | None:
        self.frames += 1
        if kind == b"P":
            part, piece = body.split(b"\n", 1)
            return part.decode(), piece
        if kind == b"R":
            sizes = np.frombuffer(body, "<u4", int.from_bytes(body[:4], "little"), 4).tolist()
            at = 4 + 4 * len(sizes)
            names = [body[at : (at := at + NAME_BYTES)] for _ in sizes]
            return {name: body[at : (at := at + size)] for name, size in zip(names, sizes, strict=True)}
        if kind != b"E" or int(body) != self.frames - 1:
            raise ValueError
        self.ended = True
        return None

    def close(self) -> None:
        if not self.ended or self.buffer:
            raise Refused("The file is cut off; copy or export it again.")
