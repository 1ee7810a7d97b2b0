"""A run as each framework's arrays and iterators. No adapter imports `Feed` or knows a trainer."""
