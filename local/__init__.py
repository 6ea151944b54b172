"""The client's verbs on an engine in the caller's process."""
