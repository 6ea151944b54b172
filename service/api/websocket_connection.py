"""uvicorn's WebSocket connection, changed so that a large message doesn't hold up the event loop.

The `websockets` library waits for the whole of a frame, and then copies it and unmasks it. uvicorn then decodes it. For
the largest frame, each of those steps takes 15 to 20 ms. So a large frame is passed on as the *fragments* that its
sender could have sent instead (RFC 6455, section 5.4), and those are collected as they arrive.
"""

import codecs
import io
from collections.abc import Iterator
from typing import Any, NamedTuple

from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import Frame, Opcode

from ocgl.schema.json_pieces import LARGE_BYTES, RUN_BYTES

# A frame's header has a byte with these flags and its opcode, a byte with the flag for a mask and its length, perhaps a
# longer length, and the mask.
_FINAL = _MASKED = 0x80
_CONTROL = 0x08  # the bit of the opcodes whose frames can't be fragmented
_LENGTH_BYTES = {126: 2, 127: 8}  # for the short lengths that announce a longer one
_MASK_BYTES = 4
_LONGEST_HEADER = 14


class EncodedText(NamedTuple):
    """A text message that came in fragments, as valid UTF-8. It takes the place of an ASGI message's `bytes`."""

    data: bytes


class Fragmenter:
    """Rewrites a client's stream of frames so that none is longer than `size`, a multiple of the mask's four bytes.

    A frame of more than `limit` bytes stays as it is, so that the library refuses it at once.
    """

    def __init__(self, size: int, limit: int) -> None:
        self._size, self._limit = size, limit
        self._header = b""  # the beginning of one that has not arrived whole
        self._left = 0  # bytes of payload before the next header is due
        self._fragments: list[
            tuple[bytes, int]
        ] = []  # the header and length of each that is to come, last first

    def rewritten(self, data: bytes) -> Iterator[bytes]:
        """Yield what stands for the next bytes of the stream."""
        position = 0
        while position < len(data):
            if self._left:
                payload = data[position : position + self._left]
                self._left -= len(payload)
                position += len(payload)
                yield payload
                continue
            if not self._fragments:
                position += self._read_header(data[position : position + _LONGEST_HEADER])
            if self._fragments:
                header, self._left = self._fragments.pop()
                yield header

    def _read_header(self, data: bytes) -> int:
        """Plan a frame's fragments if these bytes complete its header, and return how many of them belong to that."""
        earlier, header = len(self._header), self._header + data
        second = header[1] if len(header) > 1 else 0
        mask_start = 2 + _LENGTH_BYTES.get(second & ~_MASKED, 0)
        end = mask_start + (_MASK_BYTES if second & _MASKED else 0)
        self._header = header if len(header) < end else b""
        if self._header:
            return len(data)
        length = int.from_bytes(header[2:mask_start]) if mask_start > 2 else second & ~_MASKED
        if header[0] & _CONTROL or not self._size < length <= self._limit:
            self._fragments = [(header[:end], length)]
            return end - earlier
        for start in reversed(range(0, length, self._size)):
            size = min(self._size, length - start)
            first = (0 if start else header[0] & ~_FINAL) | (
                header[0] & _FINAL if start + size == length else 0
            )
            own = bytes([first, second & _MASKED | 127]) + size.to_bytes(8) + header[mask_start:end]
            self._fragments.append((own, size))
        return end - earlier


class WebSocketConnection(WebSocketsSansIOProtocol):
    """The protocol that uvicorn runs for each WebSocket."""

    _fragmenter: Fragmenter | None = None
    _message: io.BytesIO  # the fragments so far; it grows in place, and its value is no copy
    _decoder: codecs.IncrementalDecoder | None  # which checks them, if they are text

    def data_received(self, data: bytes) -> None:
        if self._fragmenter:
            super().data_received(b"".join(self._fragmenter.rewritten(data)))
        else:  # uvicorn passes on the whole handshake in one call
            self._fragmenter = Fragmenter(LARGE_BYTES, self.config.ws_max_size)
            super().data_received(data)
        if (
            len(data) > RUN_BYTES
        ):  # otherwise the event loop would read several MiB before it looks at other sockets
            self.transport.pause_reading()
            self.loop.call_soon(self._read_on)

    def _read_on(self) -> None:
        if not (self.read_paused or self.transport.is_closing()):
            self.transport.resume_reading()

    def handle_text(self, event: Frame) -> None:
        if event.fin:
            super().handle_text(event)
        else:
            self._message, self._decoder = io.BytesIO(), codecs.getincrementaldecoder("utf-8")()
            self.handle_cont(event)

    def handle_bytes(self, event: Frame) -> None:
        if event.fin:
            super().handle_bytes(event)
        else:
            self._message, self._decoder = io.BytesIO(), None
            self.handle_cont(event)

    def handle_cont(self, event: Frame) -> None:
        """Add a fragment to the message. After the last, give uvicorn the message as if it were one binary frame."""
        if self._message.closed:
            return
        self._message.write(event.data)
        try:
            if self._decoder:
                self._decoder.decode(event.data, event.fin)
        except UnicodeDecodeError as error:
            self._message.close()
            super().handle_text(
                Frame(Opcode.TEXT, error.object[error.start : error.end])
            )  # which closes with 1007
            return
        if event.fin:
            with self._message:
                data = self._message.getvalue()
            whole: Any = EncodedText(data) if self._decoder else data
            super().handle_bytes(Frame(Opcode.BINARY, whole))
