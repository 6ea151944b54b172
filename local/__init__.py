"""The client's verbs on an engine in this process, for notebooks and tests."""

from ocgl.local.graph import LocalGraph

__all__ = ["LocalGraph"]
