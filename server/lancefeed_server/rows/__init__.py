"""Rows that are read by their number. `build.py` folds a query's clauses into them."""
