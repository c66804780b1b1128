"""Turns a text and a font into outlines. It needs no torch."""
