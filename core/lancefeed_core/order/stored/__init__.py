"""The shuffles of formats 1 to 3. Only a stored state or checkpoint leads to them."""
