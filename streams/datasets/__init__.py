"""Public and generated graphs."""
