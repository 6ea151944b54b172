"""The papers' gradient methods and what they share."""
