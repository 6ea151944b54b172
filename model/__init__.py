"""The graph, the feature cache, the learners and the engine that drives them."""
