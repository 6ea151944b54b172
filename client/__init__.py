"""The Python client. It never imports torch."""

from typing import TYPE_CHECKING, Any

from ocgl.client.blocking import Client
from ocgl.schema.errors import Refused
from ocgl.schema.replies import Predicted, Prediction, Preview, Status, StoredNode

if TYPE_CHECKING:
    from ocgl.client.asynchronous import AsyncClient

__all__ = ["AsyncClient", "Client", "Predicted", "Prediction", "Preview", "Refused", "Status", "StoredNode"]


def __getattr__(name: str) -> Any:
    if name != "AsyncClient":
        raise AttributeError(name)
    from ocgl.client.asynchronous import AsyncClient  # aiohttp is slow to import

    return AsyncClient
