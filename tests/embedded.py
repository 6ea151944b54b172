"""Runs the API's operations and workers in the test's own process, on a real Redis."""

import asyncio
import itertools

import torch

from ocgl.schema.errors import Refused
from ocgl.schema.event import Event
from ocgl.service.api.graphs import Graphs
from ocgl.service.api.worker_calls import decoded_reply
from ocgl.service.worker.worker import Worker
from ocgl.store.client import RedisClient


class Service:
    """A service in which a restart is quick, and whose workers' code a test can hold up."""

    def __init__(self, url, workers=1):
        self.runner, self.url, self.names = asyncio.Runner(), url, itertools.count()
        self.run = self.runner.run
        self.run(self._start(workers))

    async def _start(self, count):
        self.graphs, self.stop = Graphs(RedisClient(self.url), 2**30, 0), asyncio.Event()
        calls = self.graphs.calls
        self.tasks = [asyncio.create_task(calls.rpc.listen()), asyncio.create_task(calls.watch())]
        workers = [Worker(RedisClient(self.url), torch.device("cpu"), 2**40, 1) for _ in range(count)]
        self.working = asyncio.gather(*(worker.run(self.stop) for worker in workers))
        for each in (calls, *workers):
            await each.rpc.listening.wait()
        while len(await calls.catalog.workers()) < count:
            await asyncio.sleep(0.01)

    async def restart(self, graph):
        """Make the workers forget the graph without saving it, so that they load it again from the store."""
        await self.graphs.calls.call_all_workers(Event("drop", args={"graph": graph}), 60)

    async def ask(self, graph, query):
        for _ in range(1_000):
            try:
                return decoded_reply(await self.graphs.calls.ask(graph, query))
            except Refused as refusal:
                assert refusal.status == 503, refusal.detail
        raise TimeoutError

    async def close(self):
        self.stop.set()
        await self.working
