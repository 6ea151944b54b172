"""The papers' protocols, metrics, tuning and report."""
