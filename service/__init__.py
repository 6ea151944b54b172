"""The API, the worker, their metrics and the console."""
