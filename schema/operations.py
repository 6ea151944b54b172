"""Every operation of the service, each defined once.

`Op` names the operations, and `OPERATIONS` says what each one is. The API's routes, its access rules and
request counters, the OpenAPI description, the clients' HTTP requests and their retries all come from it.

To add a query, follow "Adding a query route" in `docs/architecture.md`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from typing import Any, Literal

from ocgl.schema import arguments, bodies, replies
from ocgl.schema.parameters import (
    AlertParameters,
    NodeParameters,
    PageParameters,
    Parameters,
    ReviewParameters,
)


class Op(StrEnum):
    """The name of an operation. The values are stored in the log and sent between processes."""

    # Writes that users send.
    NODES = "nodes"
    LABELS = "labels"
    REVERT = "labels/revert"
    EDGES = "edges"
    DELETE = "delete"
    CLASSES = "classes"
    FLUSH = "flush"
    RESUME = "resume"
    PROMOTE = "promote"
    SETTINGS = "settings"

    # Writes that the service adds to the log itself.
    TICK = "tick"  # does what is due while no writes come: expiry, default labels, refreshing the model
    SAVE = "save"  # asks for a checkpoint
    RELEARN = "relearn"  # starts learning a new model from the stored graph
    IMPORTED = "imported"  # the first entry after an import

    # Queries.
    PREDICT = "predict"
    WHAT_IF = "what-if"  # predicts nodes without storing them
    STATUS = "status"
    PREVIEW = "preview"  # counts what a change of the settings would do
    SCHEMA = "shape"  # returns the schema of what the graph holds now
    NODE = "node"
    PAGE = "page"
    REVIEW = "review"
    NEIGHBORHOOD = "neighborhood"
    HISTORY = "history"
    ALERTS = "alerts"

    # Commands to a worker.
    READY = "ready"  # asks whether the worker has loaded its graphs
    METRICS = "metrics"  # asks for the worker's Prometheus metrics
    LOOK = "look"  # tells the worker to look for graphs that nobody serves
    CHECK = "check"  # checks a learner's name and options
    TRY_IMPORT = "try-import"  # checks that an uploaded export file loads
    DROP = "drop"  # a user deletes a graph, and the API then tells its workers to unload it

    # Administration.
    GRAPHS = "graphs"
    CREATE = "create"
    EXPORT = "export"
    IMPORT = "import"
    PURGE = "purge"


class OperationKind(Enum):
    """Where an operation is carried out."""

    WRITE = auto()  # appended to the graph's log, and applied by every worker that follows it
    QUERY = auto()  # answered by the engine of one worker; it changes nothing
    COMMAND = auto()  # handled by a worker itself, not by an engine
    ADMIN = auto()  # carried out by the API, in several steps


class Sender(Enum):
    """Who may send an operation."""

    READER = auto()  # a user with the read key or the API key
    WRITER = auto()  # a user with the API key
    SERVICE = auto()  # only the service's own processes


class Retry(Enum):
    """When a client may send a request again."""

    ALWAYS = auto()  # doing it twice does no harm, so it may be repeated even if its outcome is unknown
    AFTER_429 = auto()  # only when the service has said that it did nothing
    NEVER = auto()


@dataclass(frozen=True)
class Route:
    """How an operation is spelled in HTTP, and how the OpenAPI description presents it."""

    method: Literal["GET", "POST", "PUT", "PATCH", "DELETE"]
    path: str  # may hold {graph} and {id}
    name: str  # the `route` label of the request metrics, and the start of the OpenAPI operationId
    summary: str
    example: Mapping[str, Any] | None = None  # of the JSON body


@dataclass(frozen=True)
class Operation:
    """All that the API, the workers and the clients need to know about one operation."""

    op: Op
    kind: OperationKind
    sender: Sender = Sender.SERVICE
    route: Route | None = None
    selector: str = ""  # the URL parameter that selects it, on a route that it shares with another operation

    # Its arguments and its reply.
    body: Any = None  # the type of its JSON body, if it is posted as an event or sent as a WebSocket frame
    columns: frozenset[str] | None = None  # the `Event` fields that it may fill, if it has a binary form
    parameters: type[Parameters] = Parameters  # of a query that is sent with GET; they become its `args`
    framed: bool = False  # whether such a query may be a WebSocket frame too, with its parameters as fields
    args: Any = None  # the type of `Event.args`, for the other operations that have arguments
    reply: Any = None  # the type of its JSON reply

    # How a write is stored and answered.
    creates_graph: bool = False  # sent to a graph that doesn't exist, it creates the graph and gets no 404
    adds_data: bool = False  # it is refused when Redis is nearly full
    waits_for_checkpoint: bool = False  # it is answered only once a checkpoint includes it

    # How a client sends it.
    retry: Retry = Retry.ALWAYS
    long_running: bool = False  # the client's timeout doesn't apply

    @property
    def is_write(self) -> bool:
        return self.kind is OperationKind.WRITE

    @property
    def is_query(self) -> bool:
        return self.kind is OperationKind.QUERY


GRAPH_PATH = "/v1/graphs/{graph}"
STREAM_PATH = f"{GRAPH_PATH}/stream"  # the WebSocket

_EDGE_COLUMNS = frozenset({"others", "edges", "link_types"})
_LABEL_COLUMNS = frozenset({"ids", "labels", "label_times", "args"})
_NODE_COLUMNS = _EDGE_COLUMNS | _LABEL_COLUMNS | {"times", "kinds", "features", "dates"}
_EXAMPLE_NODE = {
    "id": "order-17",
    "features": {"amount": 129.9, "country": "SE", "tags": ["gift"]},
    "text": {"note": "Leave it at the back door"},
    "links": {"card": "card-9"},
}

# Two routes carry two operations each. The body tells `predict` from `what-if`, and the parameter `dry_run`
# tells `preview` from `settings`.
_PREDICT_ROUTE = Route(
    "POST",
    f"{GRAPH_PATH}/predict",
    "predict",
    "Predict stored nodes (ids), or nodes that are scored and not stored",
    example={"ids": ["order-17"], "top_k": 2},
)
_SETTINGS_ROUTE = Route(
    "PATCH",
    GRAPH_PATH,
    "change",
    "Change settings; where needed, a new model is learned while the old one answers",
    example={"retention": "180d", "default_label": {"label": "ok", "after": "60d"}},
)

_DEFINITIONS = (
    # What users post as events, in the order in which the OpenAPI description lists them.
    Operation(
        Op.NODES,
        OperationKind.WRITE,
        Sender.WRITER,
        Route(
            "POST",
            f"{GRAPH_PATH}/nodes",
            "nodes",
            "Add or update nodes, and get predictions made before this request's labels are learned",
            example={"nodes": [_EXAMPLE_NODE | {"label": "fraud"}], "top_k": 2},
        ),
        body=bodies.NodesBody,
        columns=_NODE_COLUMNS,
        args=arguments.NodesArgs,
        reply=replies.Predicted,
        creates_graph=True,
        adds_data=True,
    ),
    Operation(
        Op.LABELS,
        OperationKind.WRITE,
        Sender.WRITER,
        Route(
            "POST",
            f"{GRAPH_PATH}/labels",
            "labels",
            "Set labels, or withdraw them with null",
            example={"labels": [{"id": "order-4", "label": "ok"}]},
        ),
        body=bodies.LabelsBody,
        columns=_LABEL_COLUMNS,
        args=arguments.LabelsArgs,
        reply=replies.Labelled,
        creates_graph=True,
        adds_data=True,
    ),
    Operation(
        Op.REVERT,
        OperationKind.WRITE,
        Sender.WRITER,
        Route(
            "POST",
            f"{GRAPH_PATH}/labels/revert",
            "labels/revert",
            "Give the nodes whose label is from one source the label that they had before",
            example={"source": "chargebacks-2027-03"},
        ),
        body=bodies.RevertBody,
        columns=frozenset({"ids", "args"}),
        args=arguments.SourceArgs,
        reply=replies.Reverted,
        retry=Retry.AFTER_429,  # a repeat could undo the labels that the source has sent in the meantime
    ),
    Operation(
        Op.EDGES,
        OperationKind.WRITE,
        Sender.WRITER,
        Route(
            "POST", f"{GRAPH_PATH}/edges", "edges", "Add edges", example={"edges": [["order-4", "card-9"]]}
        ),
        body=bodies.EdgesBody,
        columns=_EDGE_COLUMNS,
        reply=replies.Written,
        creates_graph=True,
        adds_data=True,
    ),
    Operation(
        Op.DELETE,
        OperationKind.WRITE,
        Sender.WRITER,
        Route(
            "POST",
            f"{GRAPH_PATH}/delete",
            "delete",
            "Delete edges, and nodes with their edges and labels",
            example={"nodes": ["order-3"], "edges": [["order-4", "card-9"]]},
        ),
        body=bodies.DeleteBody,
        columns=_EDGE_COLUMNS | {"ids"},
        reply=replies.Written,
    ),
    Operation(
        Op.PREDICT,
        OperationKind.QUERY,
        Sender.READER,
        _PREDICT_ROUTE,
        body=bodies.PredictBody,
        columns=frozenset({"ids", "args"}),
        args=arguments.PredictionArgs,
        reply=replies.Predicted,
    ),
    Operation(
        Op.WHAT_IF,
        OperationKind.QUERY,
        Sender.READER,
        _PREDICT_ROUTE,
        columns=_NODE_COLUMNS,
        args=arguments.PredictionArgs,
        reply=replies.Predicted,
    ),
    Operation(
        Op.CLASSES,
        OperationKind.WRITE,
        Sender.WRITER,
        Route(
            "POST",
            f"{GRAPH_PATH}/classes",
            "classes",
            "Rename classes, or merge them into existing ones",
            example={"rename": {"scam": "fraud"}},
        ),
        body=bodies.ClassesBody,
        args=arguments.RenameArgs,
        reply=replies.Renamed,
        retry=Retry.AFTER_429,  # swapping two names a second time would swap them back
    ),
    Operation(
        Op.FLUSH,
        OperationKind.WRITE,
        Sender.WRITER,
        Route(
            "POST",
            f"{GRAPH_PATH}/flush",
            "flush",
            "Wait until all that was sent is fully learned and checkpointed",
        ),
        body=bodies.EmptyBody,
        columns=frozenset(),
        reply=replies.Written,
        waits_for_checkpoint=True,
        long_running=True,
    ),
    Operation(
        Op.RESUME,
        OperationKind.WRITE,
        Sender.WRITER,
        Route("POST", f"{GRAPH_PATH}/resume", "resume", "Let the held nodes expire"),
        body=bodies.EmptyBody,
        columns=frozenset(),
        reply=replies.Written,
    ),
    Operation(
        Op.PROMOTE,
        OperationKind.WRITE,
        Sender.WRITER,
        Route("POST", f"{GRAPH_PATH}/promote", "promote", "Swap the challenger and the model that answers"),
        body=bodies.EmptyBody,
        columns=frozenset(),
        reply=replies.Configured,
        retry=Retry.AFTER_429,  # a second one would swap them back
    ),
    # Queries that are sent with GET.
    Operation(
        Op.STATUS,
        OperationKind.QUERY,
        Sender.READER,
        Route("GET", GRAPH_PATH, "status", "A graph's settings, size and live quality"),
        reply=replies.Status,
    ),
    Operation(
        Op.PAGE,
        OperationKind.QUERY,
        Sender.READER,
        Route("GET", f"{GRAPH_PATH}/nodes", "page", "A page of nodes"),
        parameters=PageParameters,
        reply=replies.Page,
    ),
    Operation(
        Op.NODE,
        OperationKind.QUERY,
        Sender.READER,
        Route("GET", GRAPH_PATH + "/nodes/{id}", "node", "One node and its prediction"),
        parameters=NodeParameters,
        reply=replies.StoredNode,
    ),
    Operation(
        Op.REVIEW,
        OperationKind.QUERY,
        Sender.READER,
        Route("GET", f"{GRAPH_PATH}/review", "review", "The nodes that a person should look at first"),
        parameters=ReviewParameters,
        framed=True,
        reply=replies.Review,
    ),
    Operation(
        Op.NEIGHBORHOOD,
        OperationKind.QUERY,
        Sender.READER,
        Route(
            "GET",
            f"{GRAPH_PATH}/neighborhood",
            "neighborhood",
            "Two hops of a node's sampled neighbours, with their labels",
        ),
        parameters=NodeParameters,
        reply=replies.Neighborhood,
    ),
    Operation(
        Op.HISTORY,
        OperationKind.QUERY,
        Sender.READER,
        Route(
            "GET",
            f"{GRAPH_PATH}/history",
            "history",
            "The accuracy on arrival over the graph's life",
        ),
        reply=replies.History,
    ),
    Operation(
        Op.ALERTS,
        OperationKind.QUERY,
        Sender.READER,
        Route(
            "GET",
            f"{GRAPH_PATH}/alerts",
            "alerts",
            "The alerts after a cursor, or 410 if that is no longer valid",
        ),
        parameters=AlertParameters,
        reply=replies.Alerts,
    ),
    # Settings and whole graphs. Each of these routes has its own handler in service/api/routes.py.
    Operation(
        Op.SETTINGS,
        OperationKind.WRITE,
        Sender.WRITER,
        _SETTINGS_ROUTE,
        args=arguments.SettingsArgs,
        reply=replies.Configured,
        creates_graph=True,  # when the API logs it for `create`
    ),
    Operation(
        Op.PREVIEW,
        OperationKind.QUERY,
        Sender.WRITER,
        _SETTINGS_ROUTE,
        selector="dry_run=true",
        args=arguments.SettingsArgs,
        reply=replies.Preview,
    ),
    Operation(
        Op.GRAPHS,
        OperationKind.ADMIN,
        Sender.READER,
        Route("GET", "/v1/graphs", "list_graphs", "List the graphs"),
        reply=replies.GraphNames,
    ),
    Operation(
        Op.CREATE,
        OperationKind.ADMIN,
        Sender.WRITER,
        Route(
            "PUT",
            GRAPH_PATH,
            "create",
            "Create a graph with settings",
            example={"learner": "auto", "fanout": 10, "seed": 0},
        ),
        reply=replies.Configured,
    ),
    Operation(
        Op.DROP,
        OperationKind.COMMAND,
        Sender.WRITER,
        Route("DELETE", GRAPH_PATH, "delete_graph", "Delete a graph with its model"),
        args=arguments.DropArgs,
    ),
    Operation(
        Op.EXPORT,
        OperationKind.ADMIN,
        Sender.WRITER,
        Route("GET", f"{GRAPH_PATH}/export", "export", "The graph with its model, as one file"),
        long_running=True,
    ),
    Operation(
        Op.IMPORT,
        OperationKind.ADMIN,
        Sender.WRITER,
        Route("PUT", f"{GRAPH_PATH}/import", "restore", "Create or replace a graph from an exported file"),
        reply=replies.Written,
        retry=Retry.NEVER,  # a second import would conflict with, or replace, the graph that the first made
        long_running=True,
    ),
    Operation(
        Op.PURGE,
        OperationKind.ADMIN,
        Sender.WRITER,
        Route(
            "POST", "/v1/purge", "purge", "Remove all that was deleted so far from Redis's memory and files"
        ),
        reply=replies.Purged,
        retry=Retry.NEVER,  # it rewrites Redis's files, which is too costly to repeat unasked
        long_running=True,
    ),
    # What only the service sends.
    Operation(Op.TICK, OperationKind.WRITE, args=arguments.TickArgs),
    Operation(Op.SAVE, OperationKind.WRITE, waits_for_checkpoint=True),
    Operation(Op.RELEARN, OperationKind.WRITE),
    Operation(Op.IMPORTED, OperationKind.WRITE, adds_data=True, waits_for_checkpoint=True),
    Operation(Op.SCHEMA, OperationKind.QUERY),
    Operation(Op.READY, OperationKind.COMMAND),
    Operation(Op.METRICS, OperationKind.COMMAND, args=arguments.MetricsArgs),
    Operation(Op.LOOK, OperationKind.COMMAND),
    Operation(Op.CHECK, OperationKind.COMMAND, args=arguments.SettingsArgs),
    Operation(Op.TRY_IMPORT, OperationKind.COMMAND, args=arguments.TryImportArgs),
)

# An `Op` is a string, so these can be looked up by a member or by its value.
OPERATIONS: Mapping[str, Operation] = {operation.op: operation for operation in _DEFINITIONS}
# The operations that are posted with a JSON body to `GRAPH_PATH/<op>`, or sent as WebSocket frames.
POSTED: Mapping[str, Operation] = {op: operation for op, operation in OPERATIONS.items() if operation.body}
# The GET queries that may be sent as WebSocket frames too.
FRAMED: Mapping[str, Operation] = {op: operation for op, operation in OPERATIONS.items() if operation.framed}
