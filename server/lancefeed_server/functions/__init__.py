"""Functions over rows: the registry, the processes that run them, and their turns."""
