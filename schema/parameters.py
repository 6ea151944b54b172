"""The URL parameters of the queries that are sent with GET.

The API checks a request against these models, and the OpenAPI description shows them. A field named `id`
is the node that the query is about, and becomes the event's only id. The other fields become its `args`.
"""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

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


class AlertParameters(Parameters):
    """Where to go on in a graph's alerts, and how long to wait for one."""

    after: str = Field(
        default="",
        pattern="^([0-9]{1,18}-[0-9]{1,18})?$",
        description="A cursor. Without it, the page starts at the oldest alert that is kept.",
    )
    wait: float = Field(
        default=0, ge=0, le=limits.WAIT_SECONDS, description="The seconds to wait if there is no alert yet."
    )
    last: int = Field(default=0, ge=0, le=limits.PAGE_ALERTS, description="Only the newest so many.")
    unlabelled: bool = Field(default=False, description="Only those whose nodes still have no label.")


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


class ReviewParameters(Parameters):
    """The order of the review queue, and how much of it to list."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)  # a frame's label may be a number

    order: Literal["margin", "risk", "suspect"] = Field(
        default="margin",
        description="The closest calls, the likeliest to have `label`, or the labels that look wrong.",
    )
    label: str | None = Field(default=None, description="For risk, the watched or rarest by default.")
    weight: str | None = Field(default=None, description="A numeric feature by which the risk is multiplied.")
    limit: int = Field(default=20, ge=1, le=limits.PAGE_NODES)

    def event_args(self) -> dict[str, Any]:
        if self.weight and self.order != "risk":
            raise Refused("weight applies only to the order risk; ask for that order, or leave weight out.")
        return super().event_args() | {"label": self.label or None}
