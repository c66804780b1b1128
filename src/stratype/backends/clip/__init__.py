"""CLIP's tokenizers and text encoders."""
