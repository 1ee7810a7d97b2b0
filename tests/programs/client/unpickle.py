"""Prints the ids of a pickled Feed, which must need neither Lance nor a framework."""

import pickle
import sys
from pathlib import Path

feed = pickle.loads(Path(sys.argv[1]).read_bytes())
print([batch["id"].tolist() for batch in feed])
assert not {"tensorflow", "torch", "jax", "lance"} & set(sys.modules)
