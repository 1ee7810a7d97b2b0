"""The worker. Internal: its public surface is `lancefeed serve` and the protocol."""
