"""The learner `boosted`: gradient-boosted trees over each node's columns and the histories of its links.

A node's *row* is the list of numbers that the trees read. It is computed from the store as of any moment, so the trees
are trained on what was known when each node arrived, and a loaded history teaches what a live one would have.
`docs/boosted.md` describes the method. In the order in which data flows:

| File | Job |
|---|---|
| `sample.py` | Draws a bounded sample of the labelled nodes for one fit |
| `plan.py`, `routes.py` | Choose, from that sample, which features and links the rows are made of |
| `visits.py`, `histories.py` | Find what had happened at the other end of each link, and summarise it |
| `terms.py`, `linear.py` | An online linear model over words, categories, links and their crosses |
| `counts.py`, `neighbors.py` | The other *online models*: label counts of pairs, and each class's examples |
| `rows.py` | Puts a node's row together |
| `forest.py` | Fits the trees with LightGBM, as a correction to the linear model's scores |
| `classifier.py` | One plan, its online models and a forest, which together give logits |
| `fit.py` | One fit in progress: it replays the sample, and then grows the forest on a thread |
| `learner.py` | The schedule: when a fit begins, and when its classifier takes over |
| `contributions.py`, `causes.py` | Trace a prediction back to the node's features, words and links |
| `checkpoint.py` | Turns all of it into arrays, and back |
"""
