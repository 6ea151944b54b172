"""The verbs: all that a program can do with a graph, shared by `Client`, `AsyncClient` and `LocalGraph`.

- `nodes.py` sends nodes, labels and edges, and asks for predictions.
- `reading.py` lists the stored nodes, the review queue and the alerts.
- `graphs.py` handles a graph as a whole: its status, settings, classes and export file.

Each verb is a plan (see `plans.py`): it yields a `Call` for each request and gets the reply back.
"""

from ocgl.client.verbs.graphs import GraphVerbs
from ocgl.client.verbs.nodes import NodeVerbs
from ocgl.client.verbs.reading import ReadingVerbs


class Verbs(NodeVerbs, ReadingVerbs, GraphVerbs):
    """The base class of the three clients. A subclass implements `_call`, which makes one request.

    Every verb raises `Refused`, with an HTTP status and one sentence, if its request is not carried out.
    Input that is too large for one request is sent as several, and their replies are joined.

    The examples use a `LocalGraph`, and work in the same way with a `Client`.
    """
