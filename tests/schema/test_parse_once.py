"""Between a request and the log, each piece of JSON is decoded once."""

import orjson
import pytest
from pydantic import TypeAdapter

from ocgl.schema.event import read_event
from ocgl.schema.features import Features
from ocgl.schema.frames import decode_frame
from ocgl.schema.graph_schema import GraphSchema, admit, resolved
from ocgl.schema.requests import parse

ROWS = [{"shop": "a ", "amount": 2.0, "gift": True, "note": None}, {"é": 1e300 / 1e290, "z": 0.1, "a": 1e17}]
BODY = {"nodes": [{"id": index, "features": row} for index, row in enumerate([*ROWS, {}, {"x": None}])]}


@pytest.fixture
def decoded(monkeypatch):
    """Every text that orjson or pydantic decodes during the test."""
    texts = []
    loads, validate_json = orjson.loads, TypeAdapter.validate_json

    def counting_loads(text):
        texts.append(bytes(text))
        return loads(text)

    def counting_validate_json(self, text):
        texts.append(bytes(text))
        return validate_json(self, text)

    monkeypatch.setattr(orjson, "loads", counting_loads)
    monkeypatch.setattr(TypeAdapter, "validate_json", counting_validate_json)
    return texts


def log(event):
    """Do with an event what the API does before it appends it."""
    event = resolved(GraphSchema(), event)
    assert "shop" in admit(GraphSchema(), event).layout.names
    return event.to_bytes()


def test_a_json_body_is_decoded_once_and_its_records_never(decoded):
    body = orjson.dumps(BODY)
    log(parse("nodes", body))
    assert decoded == [body]


def test_a_text_frame_is_decoded_once(decoded):
    data = orjson.dumps(BODY | {"op": "nodes", "ref": 7})
    frame = decode_frame(data)
    log(frame.event())
    assert (frame.ref, decoded) == (7, [data])


def test_the_header_and_each_record_of_a_binary_body_are_decoded_once(decoded):
    event = parse("nodes", orjson.dumps(BODY))
    decoded.clear()
    log(read_event(event.to_bytes()))
    assert decoded[1:] == [record for record in event.features.records if record]


@pytest.mark.parametrize("merge", [False, True])
def test_the_rows_kept_from_a_json_body_are_what_its_records_decode_to(merge):
    features = parse("nodes", orjson.dumps(BODY | {"merge": merge})).features
    assert repr(features.rows) == repr(Features("named", 0, features.records).rows)  # with order and types
