"""Runs the docstrings' examples that need PyTorch, JAX or transformers."""

import inspect
import os
import sys
from operator import attrgetter

import lancefeed
from support.docstrings import OF_OTHER_FRAMEWORKS, check_example, write_sample_tables

os.chdir(sys.argv[1])
write_sample_tables()
for name in OF_OTHER_FRAMEWORKS:
    check_example(name, inspect.getdoc(attrgetter(name)(lancefeed)))
    print("checked", name)
