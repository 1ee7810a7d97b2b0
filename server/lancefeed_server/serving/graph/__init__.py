"""The worker's half of the graph transport."""
