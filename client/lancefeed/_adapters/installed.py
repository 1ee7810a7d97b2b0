"""An adapter is imported only when it is asked for, and only if its framework is there."""

from importlib.util import find_spec

_NAMES = {"tensorflow": "TensorFlow", "torch": "PyTorch", "jax": "JAX"}


def check_installed(package: str, extra: str = "") -> None:
    if find_spec(package) is None:
        raise ModuleNotFoundError(
            f"this needs {_NAMES.get(package, package)}: "
            f'pip install "lancefeed[{extra or package}]", '
            "or any build of it. lancefeed.Feed needs no framework",
            name=package,
        )
