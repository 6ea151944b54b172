"""What users send and get, and the event that carries it between the client, the API, the log and the engine.

Start with `operations.py`, which defines every operation, and `event.py`. `values.py` says what a value is, and
`graph_schema.py` how a write is fitted to one graph. `requests.py` parses a body, and `large_bodies.py` a large one.
"""
