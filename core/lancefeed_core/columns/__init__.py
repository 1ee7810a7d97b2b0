"""What arrays each column becomes."""
