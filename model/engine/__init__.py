"""The engine, which applies a graph's log to the graph and its models, and answers queries."""
