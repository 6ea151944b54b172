"""`AsyncClient`, the client for asyncio, which sends its requests with aiohttp."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any, BinaryIO, Self

import aiohttp
from yarl import URL

from ocgl.client.plans import Call, Plan
from ocgl.client.remote import CONNECT_SECONDS, IDLE_SECONDS, Remote, Response, decode_reply, no_answer
from ocgl.schema.archive import PIECE
from ocgl.schema.errors import Refused
from ocgl.schema.replies import Alert


async def _chunks(file: BinaryIO) -> AsyncIterator[bytes]:
    """Read a file for an upload, without blocking the event loop."""
    while chunk := await asyncio.to_thread(file.read, PIECE):
        yield chunk


class AsyncClient(Remote):
    """One graph of a running service. It has the verbs of `Client`, each of which is awaited.

    It takes the same arguments as `Client`. The tasks of one event loop may share it.

    Example:
        >>> async def count_nodes():
        ...     async with AsyncClient(url, "async-example") as client:
        ...         await client.add({"id": "order-1", "neighbors": ["card-9"]})
        ...         status = await client.status()
        ...         await client.drop()
        ...     return status["nodes"]
        >>> asyncio.run(count_nodes())
        2
    """

    _session: aiohttp.ClientSession | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Close the connections. A later verb opens new ones."""
        session, self._session = self._session, None
        if session:
            await session.close()

    async def alerts(  # type: ignore[override]
        self, after: str | None = None, *, follow: bool = False, last: int = 0, unlabelled: bool = False
    ) -> AsyncIterator[Alert]:
        """Iterate over the alerts with `async for`. The arguments are those of `Client.alerts`."""
        while True:
            page = await self._next_alerts(after, follow, last, unlabelled)
            if not (page["alerts"] or follow):
                return
            for alert in page["alerts"]:
                yield alert
            after, last = page["cursor"], 0

    async def _run(self, plan: Plan[Any]) -> Any:
        try:
            call = next(plan)
            while True:
                try:
                    reply = await self._call(call)
                except Refused as refusal:
                    call = plan.throw(refusal)
                else:
                    call = plan.send(reply)
        except StopIteration as stop:
            return stop.value
        finally:
            plan.close()

    async def _call(self, call: Call) -> Any:
        pauses = self._pauses(call)
        while True:
            response = await self._try_once(call)
            pause = self._pause_before_retry(call, response, pauses)
            if pause is None:
                return self._reply(response)
            await asyncio.sleep(pause)

    async def _try_once(self, call: Call) -> Response:
        """Send a call's request once, and return the response or why none came."""
        request = self._request(call)
        if self._session is None:
            connector = aiohttp.TCPConnector(keepalive_timeout=IDLE_SECONDS)
            self._session = aiohttp.ClientSession(connector=connector)
        try:
            async with self._session.request(
                request.method,
                URL(self.url + request.target, encoded=True),
                data=_chunks(request.upload) if request.upload else request.body or None,
                headers=request.headers,
                timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=request.timeout),
                allow_redirects=False,
            ) as response:
                if request.download and response.status == 200:
                    async for chunk in response.content.iter_chunked(PIECE):
                        request.download.write(chunk)
                retry_after = response.headers.get("Retry-After", "")
                return Response(response.status, decode_reply(await response.read()), retry_after)
        except (aiohttp.ClientError, TimeoutError) as error:
            return no_answer(error)
