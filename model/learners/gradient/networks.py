"""The option `backbone`, which is a built-in kind of layer or a user's own model, and the network for each value."""

from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator, ValidationInfo

from ocgl.model.learners import LayerKind, find_backbone
from ocgl.model.learners.gradient.backbones import LAYERS, Network
from ocgl.model.learners.gradient.pyg_model import PygBackbone, PygModel
from ocgl.model.learners.gradient.pyg_network import PygNetwork


def _found(name: Any, validation: ValidationInfo) -> Any:
    """Returns the backbone of a name. The validation's context is what `learner_options` was given as `learners`."""
    if isinstance(name, str) and name in LAYERS:
        return name
    return PygBackbone(name, find_backbone(str(name), validation.context))


Backbone = Annotated[
    LayerKind | PygBackbone,
    PlainValidator(_found, json_schema_input_type=str),
    PlainSerializer(lambda backbone: getattr(backbone, "name", backbone), str),
]


def build_network(
    backbone: Backbone,
    width: int,
    hidden: int,
    layers: int,
    outputs: int,
    seed: int,
    dropout: float = 0.0,
    fanout: int | None = None,
) -> Network:
    """Returns a new network in evaluation mode. `Network` and `PygNetwork` describe the arguments.

    A user's model brings its own dropout, and only it needs to know the fan-out.
    """
    if isinstance(backbone, PygBackbone):
        return PygNetwork(PygModel(backbone, width, hidden, layers, seed), outputs, seed, fanout).eval()
    return Network(backbone, width, hidden, layers, outputs, seed, dropout).eval()
