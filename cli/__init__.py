"""The `ocgl` command."""
