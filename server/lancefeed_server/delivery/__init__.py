"""From steps to record batches."""
