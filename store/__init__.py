"""The Past Information Store: everything that speaks Redis."""
