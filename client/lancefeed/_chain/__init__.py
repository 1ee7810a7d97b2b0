"""The chain as a value: its input, its rules, its description and its state."""
