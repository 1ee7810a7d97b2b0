"""Rows that are read by their number, and `Rows` that wrap other `Rows`."""
