"""The API process, which serves HTTP and WebSocket.

A request enters at `fast_path.py`, is parsed into an event, and goes to `graphs.py`. From there a write goes
to the log (`group_commit.py`, then `log_writer.py`) and a query to a worker (`worker_calls.py`).
"""
