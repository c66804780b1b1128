"""The recipe that trains the built-in model. It is not installed: run `python -m mini` from the repository."""
