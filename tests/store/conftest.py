import pytest

from ocgl.schema.event import Event
from ocgl.schema.graph_schema import GraphSchema
from ocgl.store.client import RedisClient
from ocgl.store.log import GraphLog, StoredSchema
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
    server = RedisClient(redis.url, 2)
    yield server
    await server.close()


@pytest.fixture
async def log(server):
    """A graph with five entries, tagged t1 to t5."""
    log, schema = GraphLog(server, "g"), StoredSchema(GraphSchema())
    await log.append(Event("settings"), b"t1", schema=schema)
    for number in range(2, 6):
        await log.append(Event("edges"), b"t%d" % number, expected=schema.digest, backlog=2**30)
    return log
