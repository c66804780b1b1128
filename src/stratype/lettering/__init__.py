"""Correctly spelled text: finding it in prompts, shaping it, and steering the sampler towards it."""
