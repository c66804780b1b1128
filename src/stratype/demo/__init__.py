"""A tour of the product on the built-in model, computed from scratch."""
