"""Where a run is: its cursor, its count of passes, its state, and going on from a state."""
