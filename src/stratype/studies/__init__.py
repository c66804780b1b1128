"""The papers' analyses and evaluations. Start at `bench.py`, which they share, then read any one study."""
