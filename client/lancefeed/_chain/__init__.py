"""The chain as a value: its input, its identity and its description."""
