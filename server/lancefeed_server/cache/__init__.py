"""What a worker keeps, in memory and on disk. Nothing here changes a row."""
