"""The Python clients of a running service: `Client`, and `AsyncClient` for asyncio. They never import torch.

- `verbs/` has the methods, each written once as a plan (`plans.py`). `sending.py` has the plans that they share.
- `inputs.py` turns their arguments into events, with `columns.py` for lists and arrays, `frames.py` and
  `node_dicts.py` for data frames, `pyg.py` for PyTorch Geometric, and `edges.py` for edges.
- `splitting.py` cuts a large event into requests, and `export_files.py` writes exports safely.
- `remote.py` spells a request in HTTP. `blocking.py`, `asynchronous.py` and `websocket.py` send it.
"""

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
