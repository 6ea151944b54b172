"""What users send and get, and the columnar event that carries it."""
