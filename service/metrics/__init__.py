"""The Prometheus metrics of the API and of the workers. `families.py` lists them all."""
