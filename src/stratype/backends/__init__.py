"""All that knows how diffusers' models are built and called."""
