"""How one definition of a verb serves the blocking, the asynchronous and the in-process client.

A verb is written as a plan: a generator that yields each `Call` that it needs, is sent that call's reply, and
returns the verb's result. A refusal is raised at the `yield`. A plan does no I/O with the service itself: the
client that runs it does.
"""

import functools
from collections.abc import Callable, Coroutine, Generator
from dataclasses import dataclass
from typing import Any, BinaryIO, Concatenate, ParamSpec, Protocol, TypeVar, cast, overload

from ocgl.schema.errors import Refused
from ocgl.schema.event import Event

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R", covariant=True)


@dataclass(frozen=True, slots=True)
class Call:
    """One request that a plan asks its client to make."""

    event: Event
    wait: bool = True  # whether a write's reply waits until the write is applied
    file: BinaryIO | None = None  # what an import reads, or an export writes
    endless: bool = (
        False  # whether it is tried again for as long as an outage lasts, and not only for `retry_for`
    )


Plan = Generator[Call, Any, T]


class PlanRunner:
    """Runs plans by blocking on each call. A client implements `_call`, and `AsyncClient` also replaces `_run`."""

    def _call(self, call: Call) -> Any:
        """Make one request, and return its reply."""
        raise NotImplementedError

    def _run(self, plan: Plan[Any]) -> Any:
        """Make each of a plan's calls, and return its result."""
        try:
            call = next(plan)
            while True:
                try:
                    reply = self._call(call)
                except Refused as refusal:
                    call = plan.throw(refusal)
                else:
                    call = plan.send(reply)
        except StopIteration as stop:
            return stop.value
        finally:
            plan.close()


class _AsynchronousClient(Protocol):
    """Any client that is used with `async with`."""

    async def __aenter__(self) -> Any: ...


class _Verb(Protocol[P, R]):
    """Tells a type checker that a verb returns a coroutine on an asynchronous client, and its result on others."""

    @overload
    def __get__(self, client: _AsynchronousClient, owner: type) -> Callable[P, Coroutine[Any, Any, R]]: ...
    @overload
    def __get__(self, client: object, owner: type) -> Callable[P, R]: ...


def verb(plan: Callable[Concatenate[Any, P], Plan[T]]) -> _Verb[P, T]:
    """Turn a method that returns a plan into a method that has the client run that plan."""

    @functools.wraps(plan)
    def method(self: Any, *args: P.args, **kwargs: P.kwargs) -> Any:
        return self._run(plan(self, *args, **kwargs))

    return cast(_Verb[P, T], method)
