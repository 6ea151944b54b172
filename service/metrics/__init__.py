"""The Prometheus metrics' names and meanings. `api/metrics.py` and `worker/metrics.py` fill in their values."""
