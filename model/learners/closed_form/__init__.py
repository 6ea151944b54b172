"""The default learner: sums over an untrained graph encoder, solved for a classifier."""
