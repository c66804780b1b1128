"""The concept value, its files, and its density among ordinary words."""
