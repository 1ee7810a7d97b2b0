"""The functions that are built in. Each has a file, named for the extra that it needs."""
