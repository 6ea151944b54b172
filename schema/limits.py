"""The limits of one request and of one graph. docs/api.md lists them for users."""

import re

from ocgl.schema.errors import Refused

# One request. These bound the memory that it takes, and how long it keeps a worker from other requests.
BODY_BYTES = 32 * 2**20  # of a body or a WebSocket frame
NODES = 10_000  # nodes, labels or ids
EDGES = 1_000_000
TOP_ENTRIES = 100_000  # ids × top_k: the class probabilities in one reply
EXPLAINED = 100  # ids with `explain`, since each is explained by itself
REASONS = 5  # in an explanation, which a person should take in at a glance
PAGE_NODES = 1_000  # whole nodes or predictions in one listing
PAGE_ALERTS = 1_000
WAIT_SECONDS = 60  # for an alert; many proxies close a connection that is silent for longer
TEXT_BYTES = 256  # of an id, a label, a tag, or the name of a kind, feature, text, link type or source
FREE_TEXT_BYTES = 16 * 2**10  # of one value in a node's `text`
TAGS = 1_000  # in one feature of one node
VALUES = 250_000  # JSON values in one node besides its edges; a valid node can reach this only with tags
REF_BYTES = 4_096  # of a WebSocket frame's `ref`, which is kept until the reply is sent

# One graph. These bound the size of its model.
FEATURES = 65_536  # a vector's width; a sparse record stores each column as a uint16
FEATURE_NAMES = 4_096
TEXTS = 32  # names in `text`; a node's texts then take at most half a MiB
VECTOR_WIDTH = 4_096  # of one vector among named features, which is that of the widest common embeddings
LINK_TYPES = 32
CLASSES = 1_000
FEATURES_TIMES_CLASSES = 8_000_000
KINDS = 1_000
FANOUT = 100
KEPT_ALERTS = 100_000

GRAPHS = 64  # in one service

GRAPH_NAME = "[A-Za-z0-9_-]{1,64}"
BAD_GRAPH_NAME = "A graph's name must be 1 to 64 letters, digits, '-' and '_'."
_graph_name = re.compile(GRAPH_NAME)


def check_graph_name(name: str) -> str:
    """Return the name if it is safe to put in a URL and in a Redis key, and refuse it otherwise."""
    if not _graph_name.fullmatch(name):
        raise Refused(BAD_GRAPH_NAME)
    return name


def check_count(count: int, limit: int, what: str) -> None:
    """Refuse, with 413, a request that holds more than `limit` of `what`."""
    if count > limit:
        raise Refused(f"A request takes at most {limit:,} {what}; split this one.", 413)
