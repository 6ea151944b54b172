"""The worker process, which applies the logs of its graphs to their engines and answers their queries.

`main.py` starts a `Worker`, which runs one `GraphThread` for each of its graphs. There a `Follower` applies the log. On
the main thread, the `Heartbeat` renews their leases and works out which graphs belong on this worker.

Four small modules share out the processor. `time_slicing.py` cuts long work into slices, `pacing.py` rests between
them while queries come, `turns.py` keeps the graphs' threads apart, and `busy_poller.py` stays awake between requests.
"""
