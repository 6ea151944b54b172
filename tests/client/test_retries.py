import asyncio
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from ocgl.client import AsyncClient, Client, Refused, remote


@pytest.fixture
def server():
    """Answers with the statuses in `script`; for 0 it hangs up."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            sent = self.rfile.read(int(self.headers["Content-Length"]))
            server.seen.append((self.headers["Authorization"], sent))
            status = server.script.pop(0) if len(server.script) > 1 else server.script[0]
            self.close_connection = not status
            if status:
                body = {200: b'{"offset": 1}', 404: b"<html>"}.get(status, b'{"detail": "Busy."}')
                self.send_response(status)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

        def do_GET(self):
            server.seen.append(self.path)
            status = server.script.pop(0)
            self.close_connection = not status
            if status:
                cursor = f"{len(server.seen)}-0"
                body = json.dumps({"alerts": [{"cursor": cursor}], "cursor": cursor}).encode()
                self.send_response(status)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture(params=["blocking", "async"])
def call(request, server):
    def blocking(verb, argument, **options):
        with Client(server.url, **options) as client:
            return getattr(client, verb)(argument)

    async def awaited(verb, argument, **options):
        async with AsyncClient(server.url, **options) as client:
            return await getattr(client, verb)(argument)

    if request.param == "blocking":
        return blocking
    return lambda *args, **options: asyncio.run(awaited(*args, **options))


def test_the_same_bytes_go_again_until_they_are_taken(server, call, monkeypatch):
    monkeypatch.setenv("OCGL_API_KEY", "secret")
    monkeypatch.setenv("HTTP_PROXY", "http://127.0.0.1:1")
    server.script = [429, 0, 503, 200]
    assert call("link", [(1, 2)]) == {"offset": 1}
    assert server.seen == [("Bearer secret", server.seen[0][1])] * 4


def test_retries_end_with_the_servers_sentence(server, call):
    server.script = [503]
    with pytest.raises(Refused, match="Busy") as caught:
        call("link", [(1, 2)], retry_for=0.1)
    assert caught.value.status == 503


@pytest.mark.parametrize(
    ("verb", "argument", "status", "words"),
    [
        ("link", [(1, 2)], 422, "Busy"),
        ("link", [(1, 2)], 401, "set OCGL_API_KEY"),
        ("link", [(1, 2)], 404, "is an ocgl service"),
        ("rename", {"a": "b", "b": "a"}, 0, "No answer"),
    ],
)
def test_what_must_not_be_repeated_is_sent_once(server, call, verb, argument, status, words):
    server.script = [status, 200]
    with pytest.raises(Refused, match=words):
        call(verb, argument)
    assert len(server.seen) == 1


@pytest.mark.parametrize("kind", [Client, AsyncClient])
def test_a_follower_outlasts_the_time_for_retries_warns_once_and_keeps_its_place(
    server, kind, monkeypatch, caplog
):
    monkeypatch.setattr(remote, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(remote, "_LONGEST_PAUSE_SECONDS", 0)
    server.script = [200, *[0, 502, 503] * 10, 200, 401]
    client, cursors = kind(server.url, retry_for=0), []

    async def follow():
        async with client:
            async for alert in client.alerts(follow=True):
                cursors.append(alert["cursor"])

    with pytest.raises(Refused, match="needs a key"):
        if kind is AsyncClient:
            asyncio.run(follow())
        else:
            with client:
                cursors.extend(alert["cursor"] for alert in client.alerts(follow=True))
    assert cursors == ["1-0", "32-0"]
    assert all("after=1-0&" in path for path in server.seen[1:32])
    assert caplog.messages == [f"{server.url} is unavailable. Trying again until it is back."]


def test_a_follower_gives_up_on_a_service_that_has_never_answered(server):
    server.script = [0]
    with Client(server.url, retry_for=0) as client, pytest.raises(Refused, match="No answer"):
        next(client.alerts(follow=True))
