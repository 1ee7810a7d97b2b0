"""Hides pandas, which the worker's image lacks, and which pyarrow would load in every process."""

import sys


class _WithoutPandas:
    def find_spec(self, name, *_):
        if name == "pandas":
            raise ModuleNotFoundError("No module named 'pandas'", name=name)


sys.meta_path.insert(0, _WithoutPandas())
