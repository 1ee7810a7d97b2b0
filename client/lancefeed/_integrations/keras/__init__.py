"""Keras's `fit`, on any back end."""
