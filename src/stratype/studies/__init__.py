"""The papers' analyses and evaluations. Start at `harness.py` and `report.py`, which all of them share."""
