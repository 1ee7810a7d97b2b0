"""Which rows make up each step. Each stage has a file, with its length, checks and arithmetic."""
