"""The client for asyncio."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any, BinaryIO, Self

import aiohttp
from yarl import URL

from ocgl.client.remote import CONNECT_SECONDS, IDLE_SECONDS, Remote, Response, lost
from ocgl.client.verbs import Call, Plan
from ocgl.schema.archive import PIECE


async def _chunks(file: BinaryIO) -> AsyncIterator[bytes]:
    while chunk := await asyncio.to_thread(file.read, PIECE):
        yield chunk


class AsyncClient(Remote):
    """The verbs of `Client`, to be awaited. The tasks of one event loop may share it."""

    _session: aiohttp.ClientSession | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    async def close(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.close()

    async def _run(self, plan: Plan[Any]) -> Any:
        reply = None
        try:
            while True:
                reply = await self._call(plan.send(reply))
        except StopIteration as stop:
            return stop.value
        finally:
            plan.close()

    async def _call(self, call: Call) -> Any:
        pauses = self._pauses()
        while (pause := self._pause(call, response := await self._exchange(call), pauses)) is not None:
            await asyncio.sleep(pause)
        return self._json(response)

    async def _exchange(self, call: Call) -> Response:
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
                return Response(response.status, await response.read(), retry_after)
        except (aiohttp.ClientError, TimeoutError) as error:
            return lost(error)
