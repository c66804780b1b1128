"""The Python functions that `stratype` exports: thin callers, as the commands are."""
