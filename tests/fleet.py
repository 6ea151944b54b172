"""Several APIs and workers on one Redis, and which worker does what."""

import re
import threading
import time
from contextlib import ExitStack, contextmanager

from tests import processes
from tests.processes import wait_until
from tests.traffic import on_log


class Fleet(ExitStack):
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
        def announced(log):
            return log.server.call("ocgl:workers", "HKEYS", "ocgl:workers")

        wait_until(
            lambda: (
                {name.decode() for name in on_log(self.url, "", announced)} == self._named().keys()
                and len(self._named()) == len(self.workers)
            )
        )

    def _named(self):
        """A worker has a new name at each start."""
        said = {
            worker: re.findall(r"The worker (\w+) is running", worker.log.read_text())
            for worker in self.workers
        }
        return {names[-1]: worker for worker, names in said.items() if len(names) == worker.starts}

    def serving(self, graph):
        named = self._named()
        return [named.get(name) for name in on_log(self.url, graph, lambda log: log.log_status()).holders]

    def fencing_token(self, graph):
        return (on_log(self.url, graph, lambda log: log.fields("owner"))[0] or b"").decode()

    def owner(self, graph):
        return self._named().get(self.fencing_token(graph).partition(" ")[0])


@contextmanager
def querying(graph, pause=0.01):
    """Queries in the background. Gives a list that fills with each one's start, end and status."""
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
