import pytest

from ocgl.schema.event import Event
from ocgl.schema.shape import Shape
from ocgl.store.log import Log, StoredShape
from ocgl.store.server import Server
from tests import processes


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def redis(tmp_path):
    with processes.Redis(tmp_path) as running:
        yield running


@pytest.fixture
async def server(redis):
    server = Server(redis.url, 2)
    yield server
    await server.close()


@pytest.fixture
async def log(server):
    """A graph with five entries, tagged t1 to t5."""
    log, shape = Log(server, "g"), StoredShape(Shape())
    await log.append(Event("settings"), b"t1", shape=shape)
    for number in range(2, 6):
        await log.append(Event("edges"), b"t%d" % number, expected=shape.digest, backlog=2**30)
    return log
