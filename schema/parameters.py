"""The URL parameters of the queries that are sent with GET.

The API checks a request against these models, and the OpenAPI description shows them. A field named `id`
is the node that the query is about, and becomes the event's only id. The other fields become its `args`.
"""

from typing import Any

from pydantic import BaseModel, Field

from ocgl.schema import limits
from ocgl.schema.errors import Refused


class Parameters(BaseModel):
    """The base of all parameter models. By itself it describes a query that takes no parameters."""

    def event_args(self) -> dict[str, Any]:
        """Return the `args` that the engine's handler receives."""
        return self.model_dump(exclude={"id"})


class NodeParameters(Parameters):
    """The parameters of a query about one node."""

    id: str


class PageParameters(Parameters):
    """Which nodes to list, and where to continue."""

    label: str = Field(default="", description="Only the nodes with this label.")
    cursor: str = Field(default="", pattern="^[0-9]{0,10}$", description="From the page before.")
    limit: int = Field(
        default=100, ge=1, le=limits.NODES, description=f"At most {limits.PAGE_NODES:,} whole nodes come."
    )
    ids_only: bool = False
    linked_to: str | None = Field(default=None, description="Only the neighbours of the node with this id.")
    unlabelled: bool = Field(default=False, description="Only the nodes that have no label.")
    entities: bool = Field(default=True, description="False leaves out the entities.")

    def event_args(self) -> dict[str, Any]:
        if self.label and self.unlabelled:
            raise Refused("No node has a label and is unlabelled; give either label or unlabelled.")
        return {
            "linked_to": self.linked_to,
            "unlabelled": self.unlabelled,
            "entities": self.entities,
            "label": self.label or None,
            "cursor": int(self.cursor or 0),
            "ids_only": self.ids_only,
            "limit": self.limit if self.ids_only else min(self.limit, limits.PAGE_NODES),
        }


class UncertainParameters(Parameters):
    """How many of the least confident predictions to list."""

    limit: int = Field(default=20, ge=1, le=limits.PAGE_NODES)
