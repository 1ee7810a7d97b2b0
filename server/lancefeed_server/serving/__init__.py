"""The worker's network face and its processes."""
