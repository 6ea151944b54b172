"""The limits of a request and of a graph."""

import re

from ocgl.schema.errors import Refused

BODY_BYTES = 32 * 2**20
NODES = 10_000
EDGES = 1_000_000
TOP_ENTRIES = 100_000
FEATURES = 65_536
CLASSES = 1_000
KINDS = 1_000
FEATURES_TIMES_CLASSES = 8_000_000
TEXT_BYTES = 256
REF_BYTES = 4_096
GRAPHS = 64
FEATURE_NAMES = 4_096
EXPLAINED = 100
FANOUT = 100

GRAPH_NAME = "[A-Za-z0-9_-]{1,64}"
BAD_GRAPH_NAME = "A graph's name must be 1 to 64 letters, digits, '-' and '_'."
_graph_name = re.compile(GRAPH_NAME)


def check_graph_name(name: str) -> str:
    if not _graph_name.fullmatch(name):
        raise Refused(BAD_GRAPH_NAME)
    return name


def check_count(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise Refused(f"A request takes at most {limit:,} {what}; split this one.", 413)
