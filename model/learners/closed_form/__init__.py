"""`closed-form`: linear classifiers that are solved from running sums, over an encoder that is never trained.

`docs/learner.md` explains the method. A node's features become its logits in these steps:

1. `row_encoder.py` turns a feature vector into the *row* that the engine caches.
2. `neighborhood.py` reads the node's row, the mean rows one and two *hops* away, and the labels around it.
3. `feature_transform.py` turns the three mean rows into *views*, which are plain feature vectors. Its inner
   loops are in `hop_views.py`.
4. `lda.py` and `diagonal_lda.py` are the *experts*: a linear discriminant on each view scores every class.
5. `votes.py` scores every class by the labels around the node.
6. `stacker.py` weighs all these scores, the class's *columns*, into one logit. `regression.py` fits its weights.

`ensemble.py` holds one whole classifier, and `scorer.py` runs it, or `on_device.py` on a GPU. `learner.py` decides
when to learn what, and `refit.py` builds the next classifier while the present one answers. `explanation.py` and
`contributions.py` say why a node got its class.
"""
