"""`ocgl purge`: removes what was deleted from Redis, now and not within a day."""

import os

from ocgl.cli.options import URL, Url, connect
from ocgl.schema.errors import Refused


def purge(url: Url = URL) -> None:
    """Remove the deleted nodes, features and graphs from Redis's memory and files."""
    import httpx

    with connect(url) as client:
        client.graphs()  # a wrong address or key gets the same advice as in every other command
    key = os.environ.get("OCGL_API_KEY", "").strip()
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    address = f"{url.rstrip('/')}/v1/purge" if "://" in url else f"http://{url.rstrip('/')}/v1/purge"
    try:
        reply = httpx.post(address, headers=headers, timeout=None, trust_env=False)
        body = reply.json()
    except (httpx.HTTPError, ValueError) as error:
        raise Refused(f"No answer from {url} ({error}); run it again.") from None
    if not reply.is_success:
        raise Refused(body["detail"], reply.status_code)
    if body["files"]:
        print("What was deleted is gone from Redis's memory and files.")
    else:
        print(
            "What was deleted is gone from Redis's memory. This Redis is your own, so its files still have it: "
            "run BGREWRITEAOF on each server, and replace its snapshots and backups."
        )
