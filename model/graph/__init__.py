"""The graph in memory: its nodes, edges, links and labels, and the sampling of neighbourhoods.

| File | Job |
|---|---|
| `graph.py` | The `Graph`, which owns the parts below and keeps them in step |
| `columns.py` | Arrays with one value for each node, which a checkpoint stores in blocks |
| `classes.py`, `names.py` | The small numbers that stand for labels, and for kinds, link types and sources |
| `label_history.py` | Each label's source, and the label before it |
| `adjacency.py` | The packed lists in which the edges, the links and the timelines lie |
| `edges.py`, `sampling.py` | Which nodes are neighbours, the counts of the labels around each, and samples of both |
| `links.py`, `narrowed.py` | The edges' types and directions, and a copy of the edges without some types |
| `timelines.py`, `nearby.py` | Who linked to each node when, and from that the newest nodes around a label |
| `revisions.py` | Which inputs arriving nodes have, and which they get only afterwards |
"""
