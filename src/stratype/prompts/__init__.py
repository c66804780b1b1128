"""Prompt syntax, and encoding prompts with concepts for each layer."""
