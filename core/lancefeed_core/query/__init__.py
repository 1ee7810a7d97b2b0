"""Which rows and columns there are. Each clause has a file, with its identity and its rules."""
