"""Text, tags, dates and vectors among named features: their columns, their records and their encoding."""

import time
from datetime import UTC, datetime

import numpy as np
import orjson
import pytest

from ocgl.model.engine.engine import Engine
from ocgl.model.features.text import hashed_texts
from ocgl.model.features.vectors import FeatureVectors, vectors
from ocgl.schema.errors import SchemaConflict
from ocgl.schema.event import Event
from ocgl.schema.features import named_features
from ocgl.schema.graph_schema import GraphSchema, resolved
from ocgl.schema.layout import WIDE_VECTORS, FeatureLayout
from ocgl.schema.values import text_key

WIDTH = 4_096
NOTE = text_key("note")


def event(*rows, ids=None, op="nodes", labels=(), merge=False):
    features = named_features(rows, keep_nulls=merge)
    ids = ids or [f"n{n}" for n in range(len(rows))]
    return Event(op, ids, features, labels, args={"merge": True} if merge else {})


def layout_of(*rows):
    return FeatureLayout().extended(resolved(GraphSchema(), event(*rows)))


def encoded(layout, *rows):
    return vectors(named_features(rows).records, layout).dense()


def similarity(a, b):
    rows = FeatureVectors(*hashed_texts([a, b], WIDTH), WIDTH).dense()
    return float(rows[0] @ rows[1])


def stored(engine, node):
    return orjson.loads(engine.state.records.read(engine.graph.find([node]))[0])


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("Malmö, Straße", "MALMO\u0308\u00a0STRASSE"),
        ("ΟΔΟΣ", "οδος"),
        ("\uff21\uff22\uff23 \ufb01le", "abc file"),
        ("co\u00adoperate", "cooperate"),
    ],
)
def test_texts_are_compared_without_case_width_or_composition(a, b):
    assert similarity(a, b) == pytest.approx(1)


@pytest.mark.parametrize(
    ("text", "related", "unrelated"),
    [
        ("the parcel was delivered", "parcels awaiting delivery", "my card is blocked"),
        ("我想申请退款", "退款什么时候到", "包裹已经送达"),
        ("ฉันต้องการคืนเงิน", "ขอคืนเงินได้ไหม", "พัสดุมาถึงแล้ว"),
        ("मुझे धनवापसी चाहिए", "धनवापसी कब होगी", "पार्सल आ गया"),
        ("great 👍👍", "👍", "👎"),
    ],
)
def test_texts_that_share_words_are_alike_in_any_script(text, related, unrelated):
    assert similarity(text, related) > max(2 * similarity(text, unrelated), 0.1)


@pytest.mark.parametrize("text", ["a", "字", "word " * 3_000, "x" * 16_000, "a b 字" * 2_000, "\U00020000"])
def test_a_text_has_unit_length_however_long_it_is(text):
    assert similarity(text, text) == pytest.approx(1, abs=1e-3)


def test_a_text_without_words_has_no_entries():
    assert hashed_texts(["", " ?! "], WIDTH)[0].tolist() == [0, 0, 0]


@pytest.mark.parametrize("piece", ["ab", "字 ", "\u0301\u0316", "\u0301\uff9e"])
def test_the_time_for_a_text_grows_in_proportion_to_its_length(piece):
    def seconds(repeats):
        began = time.process_time()
        hashed_texts(["a" + piece * repeats], WIDTH)
        return time.process_time() - began

    short, long = (min(seconds(repeats) for _ in range(3)) for repeats in (1_000, 16_000))
    assert long < 64 * short  # quadratic time would make it 256


def test_each_type_gets_its_columns_and_each_block_has_unit_length():
    row = {
        "amount": 5,
        "place": [59.3, None],
        "shop": "a",
        "tags": ["x", "y"],
        "wide": [300.0] * 40,
        NOTE: "hi",
    }
    layout = layout_of(row | {"born": datetime(2020, 1, 1, tzinfo=UTC)})
    assert layout.names == {
        **{"amount": "number", "born": "date", "place": "vector", "shop": "category"},
        **{"tags": "tags", "wide": "vector", NOTE: "text"},
    }
    assert layout.vector_widths == {"place": 2, "wide": 40}
    assert layout.extended(event({"born": 1e9})) is layout
    columns = encoded(layout, row | {"born": 2**30})[0]
    np.testing.assert_allclose(columns[:5], [5, 2**30, 59.3, np.nan, np.nan], rtol=1e-6)
    assert columns[layout.numeric : layout.blocks[0].start].sum() == 1  # the text is no category
    lengths = [np.linalg.norm(columns[block.start : block.start + block.width]) for block in layout.blocks]
    np.testing.assert_allclose(lengths, [1, 1, 1], rtol=1e-5)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"place": [1.0, 2.0, 3.0]}, "has 3 values, but its width in this graph is 2"),
        ({"place": ["a"]}, "is a vector in this graph, not a set of tags"),
        ({"tags": 1.5}, "is a set of tags in this graph, not a number"),
        ({f"v{n}": [1.0] * 33 for n in range(WIDE_VECTORS + 1)}, "at most 8 named vectors"),
        ({"a": [1.0] * 40_000, "b": [1.0] * 40_000}, "65,536 values in all"),
    ],
)
def test_a_value_that_does_not_fit_the_layout_is_refused(row, cause):
    with pytest.raises(SchemaConflict, match=cause):
        layout_of({"place": [1.0, 2.0], "tags": ["a"]}).extended(event(row))


def test_many_texts_share_a_bounded_number_of_columns_and_all_are_read():
    names = [text_key(f"t{n}") for n in range(50)]
    layout = layout_of(dict.fromkeys(names, "word"))
    assert len(layout.blocks) == 4
    assert np.nan_to_num(encoded(layout, *({name: "word"} for name in names))).any(1).all()


@pytest.mark.parametrize("old", [[1.0, 2.0], [1.0] * 40, ["a"], 3])
@pytest.mark.parametrize("new", [[1.0] * 3, [1.0] * 50, ["b"], "c"])
def test_a_freed_name_can_come_back_as_another_type(old, new):
    engine = Engine()
    engine.write(event({"a": 1}, {"a": 2, "x": old}, {"a": 3}, labels=["p", "q", "q"]))
    before = engine.state.layout
    engine.write(Event("delete", ["n1"]))
    assert (engine.state.layout.names, engine.state.layout.vector_widths) == ({"a": "number"}, {})
    engine.write(event({"a": 2, "x": new}, ids=["new"], labels=["q"]))
    assert engine.models.failure is None
    assert engine.state.layout.width == layout_of({"a": 2, "x": new}).width
    assert encoded(before, {"x": new}).shape == (
        1,
        before.width,
    )  # as a model that is being replaced reads it


def test_features_and_text_are_replaced_separately():
    engine = Engine()
    engine.write(event({"a": 1, "b": 1, NOTE: "first"}))
    engine.write(event({"a": 2}))
    assert stored(engine, "n0") == {"a": 2, NOTE: "first"}
    engine.write(event({text_key("title"): "second"}))
    assert stored(engine, "n0") == {"a": 2, text_key("title"): "second"}
    engine.write(event({NOTE: "third"}, {"b": 3}, ids=["twice", "twice"]))
    assert stored(engine, "twice") == {"b": 3, NOTE: "third"}
    engine.write(event({NOTE: None, "a": 4}, ids=["twice"], merge=True))
    assert stored(engine, "twice") == {"a": 4, "b": 3}
    assert NOTE not in engine.state.layout.names


def test_a_what_if_with_features_alone_reads_the_stored_text():
    engine, words = Engine(), ["refund", "parcel"] * 30
    engine.write(event(*({"a": 1, NOTE: word} for word in words), labels=words))
    engine.write(event({NOTE: "refund"}, {NOTE: "parcel"}, ids=["x", "y"]))
    answers = engine.read(event({"a": 1}, {"a": 1}, ids=["x", "y"], op="what-if"))["predictions"]
    assert [answer["label"] for answer in answers] == ["refund", "parcel"]


def test_rows_that_are_converted_in_steps_are_those_that_are_converted_alone():
    rows = [{f"f{100 * row + k}": k + 0.5 for k in range(100)} | {"shop": str(row)} for row in range(37)]
    sent = event(*rows[:20], None, *rows[20:])
    layout, records = FeatureLayout().extended(sent), [record or b"" for record in sent.features.records]
    alone = np.concatenate([vectors([record], layout).dense() for record in records])
    np.testing.assert_array_equal(vectors(records, layout).dense(), alone)
