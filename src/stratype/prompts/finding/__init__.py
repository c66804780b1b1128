"""Finds the text that a prompt asks to have lettered."""
