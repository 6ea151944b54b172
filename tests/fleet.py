"""Runs several APIs and workers on one Redis, and finds out which worker serves or owns a graph."""

import re
import threading
import time
from contextlib import ExitStack, contextmanager

from tests import processes
from tests.processes import wait_until
from tests.traffic import on_log


class Fleet(ExitStack):
    """A number of API and worker processes on the Redis at `url`. Leaving its context stops them."""

    def __init__(self, folder, url, apis, workers, *api_options):
        super().__init__()
        self.url = url
        with ExitStack() as started:
            self.workers = [
                started.enter_context(processes.worker(folder, url, "--threads", 1)) for _ in range(workers)
            ]
            self.apis = [started.enter_context(processes.api(folder, url, *api_options)) for _ in range(apis)]
            self.wait_for_workers()
            self.push(started.pop_all())

    def wait_for_workers(self):
        """Wait until the catalog lists exactly this fleet's workers."""

        def registered(log):
            return log.server.call("ocgl:workers", "HKEYS", "ocgl:workers")

        wait_until(
            lambda: (
                {name.decode() for name in on_log(self.url, "", registered)} == self._workers_by_name().keys()
                and len(self._workers_by_name()) == len(self.workers)
            )
        )

    def _workers_by_name(self):
        """Return the workers by the name that each has logged since its latest start."""
        logged_names = {
            worker: re.findall(r"The worker (\w+) is running", worker.log.read_text())
            for worker in self.workers
        }
        return {names[-1]: worker for worker, names in logged_names.items() if len(names) == worker.starts}

    def serving(self, graph):
        """Return the workers that serve a graph, with None for each lease of a process that has since restarted."""
        by_name = self._workers_by_name()
        return [by_name.get(name) for name in on_log(self.url, graph, lambda log: log.log_status()).holders]

    def fencing_token(self, graph):
        return (on_log(self.url, graph, lambda log: log.fields("owner"))[0] or b"").decode()

    def owner(self, graph):
        return self._workers_by_name().get(self.fencing_token(graph).partition(" ")[0])


@contextmanager
def querying(graph, pause=0.01):
    """Query a graph from a thread, and yield a list that fills with each query's start time, end time and status.

    On leaving the context, it waits until one more query has succeeded.
    """
    replies, done = [], threading.Event()

    def run():
        while not done.wait(pause):
            began, status = time.monotonic(), graph.send("POST", "/predict", json={"ids": [1]}).status_code
            replies.append((began, time.monotonic(), status))

    thread = threading.Thread(target=run)
    thread.start()
    try:
        wait_until(lambda: replies)
        yield replies
        ended = time.monotonic()
        wait_until(lambda: replies[-1][0] > ended and replies[-1][2] == 200)
    finally:
        done.set()
        thread.join()
