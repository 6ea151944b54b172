"""A large WebSocket frame is read in fragments, and means what it would have meant whole."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from websockets.exceptions import ConnectionClosed
from websockets.frames import Frame, Opcode
from websockets.protocol import Protocol, Side

from ocgl.schema.json_pieces import LARGE_BYTES
from ocgl.schema.requests import parse
from ocgl.service.api.websocket_connection import Fragmenter
from tests import processes
from tests.api import Graph

SIZE, LIMIT = 64, 300
# Each message is the payloads of its frames, and whether a ping follows each frame.
MESSAGES = st.lists(st.tuples(st.lists(st.binary(max_size=400), min_size=1, max_size=3), st.booleans()))


def received(stream):
    """Return the frames that the library reads from a client's bytes."""
    server = Protocol(Side.SERVER)
    server.receive_data(stream)
    assert server.parser_exc is None
    return server.events_received()


def meaning(frames):
    """Return each ping, and each message with its type, in the order in which they end."""
    ended, opcode, data = [], None, b""
    for frame in frames:
        if frame.opcode is Opcode.PING:
            ended.append(frame.data)
            continue
        opcode, data = opcode or frame.opcode, data + frame.data
        if frame.fin:
            ended.append((opcode, data))
            opcode, data = None, b""
    return ended


@given(MESSAGES, st.integers(1, 500), st.integers(1, 6))
def test_the_fragments_mean_the_same_however_the_bytes_arrive(messages, step, repeats):
    frames = []
    for payloads, pings in messages:
        for place, payload in enumerate(payloads, 1):
            opcode = Opcode.BINARY if place == 1 else Opcode.CONT
            frames.append(Frame(opcode, payload * repeats, fin=place == len(payloads)))
            frames += [Frame(Opcode.PING, payload.ljust(100)[:100])] * pings
    stream, fragmenter = b"".join(frame.serialize(mask=True) for frame in frames), Fragmenter(SIZE, LIMIT)
    parts = [
        part for at in range(0, len(stream), step) for part in fragmenter.rewritten(stream[at : at + step])
    ]
    fragments = received(b"".join(parts))
    assert meaning(fragments) == meaning(frames)
    assert not any(SIZE < len(each.data) <= LIMIT for each in fragments if each.opcode is not Opcode.PING)


def test_large_and_fragmented_messages_arrive_whole(service, graph):
    ids = [f"{'€' * 40}{number}" for number in range(5_000)]  # so that some character is cut in two
    body = {"nodes": [{"id": node} for node in ids]}
    text = json.dumps(body | {"op": "nodes"}, ensure_ascii=False)
    binary = parse("nodes", json.dumps(body).encode()).to_bytes()
    assert len(binary) > 2 * LARGE_BYTES
    with Graph(service, graph).socket() as socket:
        for message in (text, binary, [text[:9], text[9:]], [binary[:-9], binary[-9:]]):
            socket.send(message)
            assert [one["id"] for one in json.loads(socket.recv(60))["predictions"]] == ids


@pytest.mark.parametrize(
    "fault", [b"\xff" + b" " * LARGE_BYTES, "€".encode()[:2]], ids=["inside", "at the end"]
)
def test_a_large_text_that_is_not_utf_8_closes_the_socket(service, graph, fault, tmp_path):
    # uvicorn logs a traceback for it, so it gets its own API: other tests want none in the shared service's log.
    with (
        processes.api(tmp_path, f"unix://{service.log.parent}/data/redis.sock") as api,
        Graph(api, graph).socket() as socket,
        pytest.raises(ConnectionClosed) as closed,
    ):
        socket.send(b" " * (LARGE_BYTES + 9) + fault, text=True)
        socket.recv(60)
    assert closed.value.rcvd.code == 1007
