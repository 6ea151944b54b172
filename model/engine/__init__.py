"""The engine, which applies a graph's log and answers its queries.

Start with `engine.py`. A write goes through `writes.py` to `editor.py`, and a query through `queries.py`. Both work
on the `GraphState` of `state.py`, and reach the learners through `models.py`. `linking.py` and `labelling.py` have
the rules for a write's edges and labels, and `deciding.py` those for its predictions. `watching.py` raises alerts,
`aging.py` expires nodes, and `drifting.py` acts on drift. `flushes.py` spreads a fit from scratch over many entries,
and `snapshot.py` saves and loads it all. `missed_links.py` warns of nodes that seem to lack a link by mistake.
"""
