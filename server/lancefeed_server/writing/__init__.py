"""The only code that writes a table. No worker imports it."""
