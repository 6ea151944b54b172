"""Everything that talks to Redis, which holds the only durable copy of each graph.

The OCGL paper calls this the Past Information Store. Start with `log.py`, which lists a graph's keys, and then
read `checkpoints.py` and `leases.py`. Whatever has to be atomic is a script in `lua/`.
"""
