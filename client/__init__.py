"""The Python clients of a running service: `Client`, and `AsyncClient` for asyncio. They never import torch."""

from typing import TYPE_CHECKING, Any

from ocgl.client.blocking import Client
from ocgl.schema.errors import Refused
from ocgl.schema.replies import Predicted, Prediction, Preview, Status, StoredNode

if TYPE_CHECKING:
    from ocgl.client.asynchronous import AsyncClient

__all__ = ["AsyncClient", "Client", "Predicted", "Prediction", "Preview", "Refused", "Status", "StoredNode"]


def __getattr__(name: str) -> Any:
    """Import `AsyncClient` only when it is asked for, since aiohttp is slow to import."""
    if name != "AsyncClient":
        raise AttributeError(name)
    from ocgl.client.asynchronous import AsyncClient

    return AsyncClient
