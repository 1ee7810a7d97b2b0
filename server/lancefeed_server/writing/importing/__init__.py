"""`lancefeed import`: users' files to a Lance table."""
