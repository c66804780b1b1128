"""FLUX.1 and FLUX.2 klein: transformers in which the text is a stream that every block rewrites."""
