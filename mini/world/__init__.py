"""A world of captioned pictures, drawn by code. Every picture is a function of one random generator."""
