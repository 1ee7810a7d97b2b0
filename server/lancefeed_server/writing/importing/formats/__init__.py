"""One file for each kind of source. `known.py` lists them."""
