"""Checking and rewriting users' SQL."""
