"""The graph transport, whose datasets hold no Python."""
