"""Version 1 of the protocol. `make stubs` generates the Python files from the .proto files."""
