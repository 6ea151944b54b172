"""Benchmarks on real tables, which are sent as they would arrive live. Each command's docstring shows its options.

Commands:
    __main__.py      The score on arrival, beside that of a hand-built pipeline.
    history.py       Whether a loaded history, or a change of learner, is as good as a live run.
    first_labels.py  The score with only the first 50 or 500 labels.
    stored_nodes.py  Queries about the stored nodes of the seven public graphs.
    review.py        What the review queue's orders are worth.
    speed.py         The rate of labelled arrivals, beside that of LightGBM on a feature store.

Their parts:
    table.py         Reads a table, and says which rows and labels each request brings.
    protocol.py      Sends those requests to ocgl.
    scores.py        Scores predictions.
    graphs.py        Makes graphs in a service or in this process.
    counters.py      The pipeline's feature store.
    pipeline.py      The pipeline's models.
    feature_store.py The service that `speed.py` compares with.
"""
