"""Whole labelled graphs in memory, for replays and experiments.

`dataset` defines the `Dataset` type, and `loading` returns the one that a name on the command line means.
It gets it from `synthetic`, which generates a graph, or from `npz` or `pyg`, which read a file.
`downloads` fetches the public graphs and saves them as `.npz` files.
"""
