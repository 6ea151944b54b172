"""Continual learners that train a graph neural network by gradient descent.

`bare.py` has the training loop, and every other method is a subclass of its `Bare`:

- Replay methods keep a buffer of earlier nodes (`buffers.py`): `er.py`, `agem.py`, and `sea_er.py` with `kmm.py`.
- Regularisation methods keep no nodes: `ewc.py`, `mas.py` and `twp.py`, which share `regularized.py`, and `lwf.py`.

The network is in `backbones.py`. It reads features that `inputs.py` has scaled, and passes messages over the sampled
edges of `blocks.py` with the sparse products of `sparse.py`.

`networks.py` builds the network that the option `backbone` names. For a user's own PyTorch Geometric model, that is
the one in `pyg_network.py`, around what `pyg_model.py` has built and tried out. `randomness.py` seeds it.
"""
