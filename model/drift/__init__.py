"""Notices that the labels so far no longer describe the arriving nodes, which is known as concept drift.

`outcomes.py` gathers the latest labels with the predictions that their nodes got. `swaps.py` and `units.py` each look
for one kind of change in them, and `changes.py` holds the changes that were found. `engine/drifting.py` acts on them.

`inputs.py` needs no labels. It scores how far each input of the arrivals has moved, for the status alone.
"""
