"""Sources of events: everything that turns a file or a generated graph into writes for a service or an engine.

- `tables` reads a user's own CSV, Excel, Parquet and JSON Lines files.
- `datasets` holds a whole labelled graph in memory: a public one, a generated one, or one from an `.npz` file.
- `stream` replays such a data set in batches, as if its nodes were arriving.
- `orders` generates the orders of a made-up shop, for the tutorial and the benchmarks.
"""
