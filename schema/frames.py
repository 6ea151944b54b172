"""The text frames of the WebSocket. A frame is a route's JSON body or parameters, with the fields of `FrameHead`."""

import operator
import types
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, reduce
from typing import Annotated, Any, Literal

import orjson
from pydantic import Discriminator, JsonValue, TypeAdapter, ValidationError
from typing_extensions import TypedDict

from ocgl.schema import bodies, limits
from ocgl.schema.errors import Refused
from ocgl.schema.event import Event, checked
from ocgl.schema.json_pieces import LARGE_BYTES, Outline, bounded
from ocgl.schema.large_bodies import body_outline, event_from_pieces
from ocgl.schema.operations import FRAMED, POSTED
from ocgl.schema.requests import build_event
from ocgl.schema.validation import Excerpt, validated

_fields_adapter = TypeAdapter(dict[str, JsonValue])


@dataclass(frozen=True, slots=True)
class TextFrame:
    """A decoded frame. Its `ref` is known even if its body is bad, so that a refusal can carry it."""

    data: bytes  # of a large frame, only the text of its outline
    fields: dict[str, Any]  # all of them if the frame is valid, and otherwise only those of `FrameHead`
    is_valid: bool
    pieces: Outline | None  # of a large frame

    @property
    def ref(self) -> Any:
        """The value that the client wants back in the reply, or None."""
        return self.fields.get("ref")

    @property
    def is_key_only(self) -> bool:
        """Whether this is the first frame of a browser, which can't send its key in a header."""
        return "key" in self.fields and "op" not in self.fields

    def event(self) -> Event:
        """Return the checked event, or refuse the frame as its route would refuse the same body."""
        op, body = self.fields.get("op"), self.fields
        if not (isinstance(op, str) and (op in POSTED or op in FRAMED)):
            raise Refused(f"op must be one of {', '.join([*POSTED, *FRAMED])}.")
        if op in FRAMED:
            fields = validated(_fields_adapter.validate_json, self.data)
            given = {
                name: value for name, value in fields.items() if name not in bodies.FrameHead.__annotations__
            }
            return Event(op, args=validated(FRAMED[op].parameters.model_validate, given).event_args())
        if not self.is_valid:  # this raises, with the precise reason
            body = validated(_adapter(op).validate_json, self.data, Excerpt() if self.pieces else None)
        if self.pieces:
            return event_from_pieces(op, body, self.pieces)
        return checked(build_event(op, body))


def decode_frame(data: bytes) -> TextFrame:
    """Decode a text frame. A valid one is decoded once; only a bad one is read again, to say what is wrong."""
    pieces = body_outline(data) if len(data) > LARGE_BYTES else None
    if pieces:
        data = bounded(pieces.text)
    try:
        frame = TextFrame(data, _any_frame_adapter().validate_json(data), is_valid=True, pieces=pieces)
    except ValidationError:
        head = validated(_adapter(None).validate_json, data, Excerpt() if pieces else None)
        frame = TextFrame(data, head, is_valid=False, pieces=pieces)
    with suppress(TypeError):  # an integer of more than 64 bits
        if len(orjson.dumps(frame.ref)) <= limits.REF_BYTES:
            return frame
    raise Refused(f"ref takes at most {limits.REF_BYTES:,} bytes; use a short string or a 64-bit integer.")


def _frame_type(op: str) -> Any:
    """Return a TypedDict with the fields of the operation's body and of `FrameHead`, and this `op` only."""
    typed_dict: Any = TypedDict  # a type checker allows neither of these to be built at run time
    literal: Any = Literal
    tag = typed_dict("Tag", {"op": literal[str(op)]}, total=False)
    return bodies.strict(types.new_class("Frame", (POSTED[op].body, bodies.FrameHead, tag)))


@cache
def _adapter(op: str | None) -> TypeAdapter[Any]:
    """Return the validator of one operation's frames or, for None, of any frame's head."""
    return TypeAdapter(_frame_type(op) if op else bodies.FrameHead)


@cache
def _any_frame_adapter() -> TypeAdapter[Any]:
    """Return a validator that picks the frame's type by its `op`, in the same pass as it checks the body."""
    any_frame = reduce(operator.or_, map(_frame_type, POSTED))
    tagged: Any = Annotated[any_frame, Discriminator("op")]
    return TypeAdapter(tagged)
