"""What users send and get, and the event that carries it between the client, the API, the log and the engine.

Start with `operations.py`, which defines every operation, and `event.py`. `values.py` says what a value is, and
`graph_schema.py` how a write is fitted to one graph. `requests.py` parses a body, `large_bodies.py` a large one,
and `frames.py` a WebSocket frame. `shared_entries.py` joins small writes into one event. `results.py` turns what the
engine returns into the replies that `replies.py` describes.
"""
