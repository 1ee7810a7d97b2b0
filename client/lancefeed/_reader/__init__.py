"""Arrow batches for a range of steps, from whichever workers answer."""
