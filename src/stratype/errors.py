"""The one exception that stands for a mistake in the input rather than a fault in the program."""


class StratypeError(ValueError):
    """Bad input. The message names the cause and, where there is one, the fix."""
