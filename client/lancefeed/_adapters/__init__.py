"""A chain as each framework's arrays. An adapter takes a chain, and never imports `Feed`."""
