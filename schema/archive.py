"""The stored form of a graph, and the export file that carries it.

A graph is stored as named parts (its state, its model, blocks of nodes) and as feature records. A part is
cut into pieces of at most `PIECE` bytes.

An export file is `MAGIC`, the format version (uint32), and a sequence of frames. A frame is its kind (one
byte), the length (uint32) and XXH3 checksum (uint64, seeded with the kind) of its body, and the body:

- `P`: a part's name, a newline, and the next piece of that part.
- `R`: a number of feature records (uint32), their sizes (uint32 each), their names, and the records.
- `E`: the number of frames before it, in decimal. It ends the file.
"""

import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import accumulate, pairwise

import numpy as np
from xxhash import xxh3_64_intdigest

from ocgl.schema.errors import Refused

FORMAT = 2  # the version of everything that is stored: log entries, checkpoints and export files
MAGIC = b"ocgl graph\n"
PIECE = 2**20  # bytes; a larger value would stall Redis
HEADER = MAGIC + struct.pack("<I", FORMAT)

_NAME = np.dtype([("offset", "<i8"), ("node", "<u4")])
_FRAME = struct.Struct("<cIQ")
# No real frame is this large. A damaged length must not make the reader buffer gigabytes.
_LARGEST_FRAME = 64 * 2**20
_RECORD_OVERHEAD = 512  # bytes added for each record, so that a batch has few enough values for one Lua call
NAME_BYTES = _NAME.itemsize


def record_names(offsets: np.ndarray, nodes: np.ndarray) -> list[bytes]:
    """Return the stored names of feature records: the log offset that wrote each, and its node's number."""
    names = np.empty(len(nodes), _NAME)
    names["offset"], names["node"] = offsets, nodes
    return names.view(f"V{NAME_BYTES}").tolist()


def written_at(name: bytes) -> int:
    """Return the offset of the log entry that wrote the record with this name."""
    return int.from_bytes(name[:8], "little")


def check_format(version: int) -> None:
    """Refuse data that a newer version of ocgl wrote."""
    if not 1 <= version <= FORMAT:
        raise Refused(f"The data has format {version} and this ocgl reads up to {FORMAT}; upgrade ocgl.")


def _frame(kind: bytes, body: bytes) -> bytes:
    return _FRAME.pack(kind, len(body), xxh3_64_intdigest(body, kind[0])) + body


def pieces(data: bytes) -> Iterator[bytes]:
    """Cut a part into pieces. An empty part has one empty piece."""
    return (data[start : start + PIECE] for start in range(0, max(len(data), 1), PIECE))


def batches(records: Mapping[bytes, bytes]) -> Iterator[dict[bytes, bytes]]:
    """Group records into batches of about `PIECE` bytes."""
    batch: dict[bytes, bytes] = {}
    size = 0
    for name, record in records.items():
        batch[name] = record
        size += len(record) + _RECORD_OVERHEAD
        if size >= PIECE:
            yield batch
            batch, size = {}, 0
    if batch:
        yield batch


class ArchiveWriter:
    """Encodes the frames of one export file, and counts them. The caller writes `HEADER` before them."""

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
    """Decodes and verifies an export file that arrives in chunks of any size."""

    buffer: bytearray = field(default_factory=bytearray)
    frames: int = 0
    started: bool = False  # the header has been read
    ended: bool = False

    def feed(self, chunk: bytes) -> Iterator[tuple[str, bytes] | dict[bytes, bytes]]:
        """Yield what this chunk completes: `(part, piece)` pairs, and dicts of feature records by name."""
        buffer = self.buffer
        buffer += chunk
        if not self.started:
            if not MAGIC.startswith(buffer[: len(MAGIC)]):
                raise Refused("This is not a file that ocgl export wrote.")
            if len(buffer) < len(HEADER):
                return
            check_format(int.from_bytes(buffer[len(MAGIC) : len(HEADER)], "little"))
            del buffer[: len(HEADER)]
            self.started = True
        while len(buffer) >= _FRAME.size:
            kind, size, checksum = _FRAME.unpack_from(buffer)
            if size <= _LARGEST_FRAME and len(buffer) < _FRAME.size + size:
                return
            body = bytes(buffer[_FRAME.size : _FRAME.size + size])
            del buffer[: _FRAME.size + size]
            try:
                if self.ended or size > _LARGEST_FRAME or xxh3_64_intdigest(body, kind[0]) != checksum:
                    raise ValueError
                item = self._decode_frame(kind, body)
            except (ValueError, IndexError):
                raise Refused("The file is damaged; export the graph again.") from None
            if item is not None:
                yield item

    def _decode_frame(self, kind: bytes, body: bytes) -> tuple[str, bytes] | dict[bytes, bytes] | None:
        """Return a frame's content, or None for the last frame. Raises ValueError if it is malformed."""
        self.frames += 1
        if kind == b"P":
            part, piece = body.split(b"\n", 1)
            return part.decode(), piece
        if kind == b"R":
            return _decode_records(body)
        if kind != b"E" or int(body) != self.frames - 1:
            raise ValueError
        self.ended = True
        return None

    def close(self) -> None:
        """Refuse the file unless it ended exactly with its last frame."""
        if not self.ended or self.buffer:
            raise Refused("The file is cut off; copy or export it again.")


def _decode_records(body: bytes) -> dict[bytes, bytes]:
    count = int.from_bytes(body[:4], "little")
    sizes = np.frombuffer(body, "<u4", count, offset=4).tolist()
    bounds = accumulate([NAME_BYTES] * count + sizes, initial=4 + 4 * count)
    fields = [body[start:end] for start, end in pairwise(bounds)]
    return dict(zip(fields[:count], fields[count:], strict=True))
