"""Where a run is: a position, its state, and going on from a state that was stored."""
