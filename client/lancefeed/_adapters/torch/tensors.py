"""A Feed's elements as tensors."""

from typing import Any

import numpy as np
import torch

from lancefeed_core.columns.ragged import Ragged


def tensors(value: Any) -> Any:
    """Strings stay object arrays of bytes, which PyTorch has no tensor for."""
    if isinstance(value, dict):
        return {key: tensors(each) for key, each in value.items()}
    if isinstance(value, tuple):
        return tuple(map(tensors, value))
    if isinstance(value, Ragged):
        return Ragged(tensors(value.values), tensors(value.row_splits))
    if not isinstance(value, np.ndarray | np.generic) or value.dtype.kind in "OSU":
        return value
    if value.dtype.name == "bfloat16":
        return torch.from_numpy(np.asarray(value).view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(np.asarray(value))
