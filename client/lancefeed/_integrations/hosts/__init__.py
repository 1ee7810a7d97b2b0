"""The hosts of one job agree on a table's version, and check that they read the same chain."""
