"""Learning a concept from photos: the objective and the one trainer."""
