"""The Python client's methods on a graph in this process, for notebooks and tests."""

from ocgl.local.graph import LocalGraph

__all__ = ["LocalGraph"]
