"""What the worker and the client both compute. It is pure: no I/O, no Lance and no framework."""
