"""The review queue: the nodes that a person should look at first.

`candidates.py` picks a bounded number of nodes from what is stored about each, and `engine/reviewing.py` has the model
score those as they are now.
"""
