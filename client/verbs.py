"""What can be done with a graph, written once for the blocking, asynchronous and in-process clients.

A verb is a plan: a generator that yields calls and is sent their replies. Each client carries plans
out in its own way.
"""

import functools
import os
from collections.abc import Callable, Coroutine, Generator, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Concatenate, ParamSpec, Protocol, TypeVar, cast, overload

import orjson

from ocgl.client.inputs import as_json, id_column, label_event, node_event, parsed, with_edges
from ocgl.client.splitting import split
from ocgl.schema import archive, limits
from ocgl.schema.errors import Refused
from ocgl.schema.event import Event
from ocgl.schema.labels import Label, class_name
from ocgl.schema.replies import Labelled, Page, Predicted, Preview, Renamed, Status, StoredNode, Written

if TYPE_CHECKING:
    from ocgl.client.asynchronous import AsyncClient

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R", covariant=True)

# An export this many times smaller than the file that it would replace is likely of the wrong graph.
_SUSPICIOUS_SHRINKAGE = 4


@dataclass(frozen=True, slots=True)
class Call:
    """Beside the event's usual ops: `create`, `drop`, `graphs`, and `export` and `import` with a file."""

    event: Event
    wait: bool = True
    file: BinaryIO | None = None


Plan = Generator[Call, Any, T]


class _Verb(Protocol[P, R]):
    @overload
    def __get__(self, client: "AsyncClient", owner: type) -> Callable[P, Coroutine[Any, Any, R]]: ...
    @overload
    def __get__(self, client: object, owner: type) -> Callable[P, R]: ...


def verb(plan: Callable[Concatenate[Any, P], Plan[T]]) -> _Verb[P, T]:
    @functools.wraps(plan)
    def method(self: "Verbs", *args: P.args, **kwargs: P.kwargs) -> Any:
        return self._run(plan(self, *args, **kwargs))

    return cast(_Verb[P, T], method)


def _sent(event: Event, wait: bool = True) -> Plan[Any]:
    """Sends an event in as many parts as the limits demand, and returns one reply for all."""
    replies = []
    for part in split(event):
        reply = yield Call(part, wait)
        if part.op == event.op:
            replies.append(reply)
    return _joined(replies) if len(replies) > 1 else reply


def _joined(replies: list[dict[str, Any]]) -> dict[str, Any]:
    """The last reply, with the lists and the warnings of all."""
    reply = dict(replies[-1])
    for name in reply.keys() & {"predictions", "unknown"}:
        lists: list[Any] = [each.get(name) for each in replies]  # a part that wasn't waited for has none
        reply[name] = None if None in lists else list(chain.from_iterable(lists))
    if expired := [node for each in replies for node in each.get("expired", ())]:
        reply["expired"] = expired
    if warnings := dict.fromkeys(each["warning"] for each in replies if "warning" in each):
        reply["warning"] = " ".join(warnings)
    return reply


def _asking(event: Event, op: str, top_k: int | None, explain: bool = False) -> Event:
    if top_k is None and not explain:
        return event if op == event.op else replace(event, op=op)
    asked = parsed("predict", {"ids": [], "top_k": top_k, "explain": explain}).args
    return replace(event, op=op, args=event.args | asked)


def _page(label: Label | None, cursor: str, limit: int, ids_only: bool) -> Plan[Any]:
    args = {"cursor": int(cursor), "limit": limit, "ids_only": ids_only}
    return (yield Call(Event("page", args=args if label is None else args | {"label": class_name(label)})))


def _replaceable(path: Path) -> bool:
    """An earlier export is, and so is an empty file, as `mktemp` makes."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(archive.MAGIC)) in (archive.MAGIC, b"")


def _verify(export: BinaryIO) -> None:
    export.seek(0)
    reader = archive.ArchiveReader()
    while chunk := export.read(archive.PIECE):
        list(reader.feed(chunk))
    reader.close()


def _check_not_much_smaller(export: Path, earlier: Path) -> None:
    new, old = export.stat().st_size, earlier.stat().st_size if earlier.exists() else 0
    if new * _SUSPICIOUS_SHRINKAGE < old:
        raise Refused(
            f"{earlier} holds {old:,} bytes and this graph only {new:,}, so the file was kept. Check the "
            "graph's name, choose another file, or pass --replace (replace=True in Python).",
            409,
        )


class Verbs:
    def _call(self, call: Call) -> Any:
        raise NotImplementedError

    def _run(self, plan: Plan[Any]) -> Any:
        reply = None
        try:
            while True:
                reply = self._call(plan.send(reply))
        except StopIteration as stop:
            return stop.value
        finally:
            plan.close()

    @verb
    def add(
        self,
        nodes: Any,
        features: Any = None,
        *,
        labels: Any = None,
        times: Any = None,
        edges: Any = None,
        kinds: Any = None,
        merge: bool = False,
        top_k: int | None = None,
        wait: bool = True,
    ) -> Plan[Predicted]:
        """
        Store or update nodes, and predict them before their labels are learned.

        `nodes` is a node as a dict, several of them, a pandas frame, a PyG `Data`, or ids. `features`
        (a NumPy, SciPy or torch matrix), `labels` and `times` have one row for each node, and `edges`
        is pairs of ids. `kinds` marks the nodes as entities: one kind for all, such as "card", or one
        for each. With `wait=False` it returns once they are stored, without predictions.

        The given features replace a stored node's. With `merge=True` its other named features are
        kept: `None` in a dict then removes one, and a gap in a frame leaves it as it is.
        """
        event = node_event(nodes, features, labels, times, edges, kinds, merge)
        return _sent(_asking(event, "nodes", top_k), wait)

    @verb
    def label(self, ids: Any, labels: Any = ..., *, wait: bool = True) -> Plan[Labelled]:
        """
        Takes `{id: label}`, a pandas series, or ids and their labels.

        `None` in a dict or a list withdraws a label. NaN, and any gap in a series or an array, means
        that the label is not known, so that node is left as it is.
        """
        if labels is ...:
            if not hasattr(ids, "items") or hasattr(ids, "columns"):
                raise Refused("label takes {id: label}, or ids and their labels.")
            ids, labels = ids.keys(), ids.values() if isinstance(ids, Mapping) else ids
        return _sent(label_event(ids, labels), wait)

    @verb
    def link(self, edges: Any, *, wait: bool = True) -> Plan[Written]:
        """Add edges, given as pairs of ids."""
        return _sent(with_edges(Event("edges"), edges), wait)

    @verb
    def delete(self, ids: Any = (), *, edges: Any = (), wait: bool = True) -> Plan[Written]:
        """Delete nodes, each with its edges and its label, and single edges."""
        return _sent(with_edges(Event("delete", id_column(ids)), edges), wait)

    @verb
    def predict(self, ids: Any, *, top_k: int | None = None, explain: bool = False) -> Plan[Predicted]:
        """Predict stored nodes."""
        return _sent(_asking(Event("predict", id_column(ids)), "predict", top_k, explain))

    @verb
    def what_if(
        self,
        nodes: Any,
        features: Any = None,
        *,
        edges: Any = None,
        top_k: int | None = None,
        explain: bool = False,
    ) -> Plan[Predicted]:
        """Predict nodes, given as for `add`, without storing them."""
        return _sent(_asking(node_event(nodes, features, edges=edges), "what-if", top_k, explain))

    @verb
    def send(self, event: Event, *, wait: bool = True) -> Plan[dict[str, Any]]:
        """Send a ready-made event, such as a batch of `ocgl.streams`."""
        return _sent(event, wait)

    @verb
    def flush(self) -> Plan[Written]:
        """Return once all that was sent is fully learned."""
        return (yield Call(Event("flush")))

    @verb
    def node(self, id: str | int) -> Plan[StoredNode]:
        """A stored node with its neighbours and its prediction."""
        return (yield Call(Event("node", id_column([id]))))

    @verb
    def page(
        self, label: Label | None = None, *, cursor: str = "0", limit: int = 100, ids_only: bool = False
    ) -> Plan[Page]:
        """Some of the stored nodes, or of those with one label, and the cursor for the next."""
        return _page(label, cursor, limit, ids_only)

    @verb
    def ids(self, label: Label | None = None) -> Plan[list[str]]:
        """The ids of all stored nodes, or of those with one label."""
        ids, cursor = [], "0"
        while cursor is not None:
            page = yield from _page(label, cursor, limits.NODES, True)
            ids += [node["id"] for node in page["nodes"]]
            cursor = page["cursor"]
        return ids

    @verb
    def status(self) -> Plan[Status]:
        """The graph's settings, size, classes and live accuracy."""
        return (yield Call(Event("status")))

    @verb
    def graphs(self) -> Plan[list[str]]:
        """The names of the service's graphs. A `LocalGraph` has one, `default`."""
        return (yield Call(Event("graphs")))["graphs"]

    @verb
    def create(self, **settings: Any) -> Plan[None]:
        """Make the graph with these settings. It may exist already, if it has the same."""
        yield Call(Event("create", args=orjson.loads(as_json(settings))))

    @verb
    def configure(self, **changes: Any) -> Plan[None]:
        """Change settings. Where that takes a new model, the old one answers until it is ready."""
        yield Call(Event("settings", args=orjson.loads(as_json(changes))))

    @verb
    def preview(self, **changes: Any) -> Plan[Preview]:
        """Count the nodes that `configure(**changes)` would delete or label now, without changing anything."""
        if "held" not in (
            yield Call(Event("status"))
        ):  # such a service ignores dry_run, and makes the change
            raise Refused("The service is too old to preview a change of settings; upgrade it.")
        return (yield Call(Event("preview", args=orjson.loads(as_json(changes)))))

    @verb
    def resume(self) -> Plan[Written]:
        """Let the held nodes expire. A graph holds nodes when a large part of it would expire at once."""
        return (yield Call(Event("resume")))

    @verb
    def rename(self, classes: Mapping[Any, Label]) -> Plan[Renamed]:
        """Rename classes, as `{old: new}`. A class is merged into `new` if that exists."""
        return (yield Call(parsed("classes", {"rename": {str(old): new for old, new in classes.items()}})))

    @verb
    def drop(self) -> Plan[None]:
        """Delete the whole graph."""
        yield Call(Event("drop"))

    @verb
    def save(self, path: str | os.PathLike[str], *, replace: bool = False) -> Plan[None]:
        """
        Write the graph and its model to an export file, which appears only once it is complete.

        It replaces an earlier export, but one that is over four times as large only with `replace=True`.
        """
        path = Path(path)
        if path.exists() and not _replaceable(path):
            raise Refused(f"{path} exists and is not an export; choose another name.", 409)
        partial = path.with_name(f"{path.name}.{os.urandom(4).hex()}.part")
        try:
            with partial.open("w+b") as file:
                yield Call(Event("export"), file=file)
                _verify(file)
                os.fsync(file.fileno())
            if not replace:
                _check_not_much_smaller(partial, path)
            partial.replace(path)
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(path)) from None
        finally:
            partial.unlink(missing_ok=True)

    @verb
    def restore(self, path: str | os.PathLike[str], *, replace: bool = False) -> Plan[None]:
        """Make the graph from an export file. If it exists, `replace=True` swaps it for the file's in one step."""
        with open(path, "rb") as file:
            yield Call(Event("import", args={"replace": True} if replace else {}), file=file)
