"""An adapter is imported only when it is asked for, and only if its framework is there."""

from importlib.util import find_spec

_NAMES = {"tensorflow": "TensorFlow", "torch": "PyTorch", "jax": "JAX"}


def check_installed(package: str) -> None:
    if find_spec(package) is None:
        raise ModuleNotFoundError(
            f'this needs {_NAMES.get(package, package)}: pip install "lancefeed[{package}]", or '
            "any build of it. lancefeed.Feed needs no framework",
            name=package,
        )
