"""What the worker and the client share. Internal: the public contract is `v1/*.proto`."""
