"""`ocgl purge`: has the service remove deleted data from Redis now, which it otherwise does within a day."""

from ocgl.cli.options import URL, Url, connect


def purge(url: Url = URL) -> None:
    """Remove the deleted nodes, features and graphs from Redis's memory and files."""
    with connect(url) as client:
        purged = client.purge()
    if purged["files"]:
        print("What was deleted is gone from Redis's memory and files.")
    else:
        print(
            "What was deleted is gone from Redis's memory. This Redis is your own, so its files still have it: "
            "run BGREWRITEAOF on each server, and replace its snapshots and backups."
        )
