"""The public calls. Each has a file, with its signature, its checks and its clause or stage."""
