"""The local web page: a thin caller of the same functions as the command line. Start at `page.py`."""
