"""Comparing a worker's packages with the driver's. It needs nothing but Python."""

import sys
from contextlib import suppress
from importlib import metadata

import shoal

#: With other versions of these, the two sides cannot understand each other.
_MUST_MATCH = ("python", "shoal", "dask", "distributed")
_SHOULD_MATCH = ("cloudpickle", "numba", "numpy", "pandas", "pyarrow", "scikit-learn", "scipy")


def versions() -> dict[str, str]:
    found = {"python": "{}.{}".format(*sys.version_info), "shoal": shoal.__version__}
    for name in (*_MUST_MATCH[2:], *_SHOULD_MATCH):
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def compare(drivers: dict[str, str]) -> tuple[str, bool]:
    """Return how this process differs from the driver, and whether that rules out any work."""
    ours = versions()
    differing = [name for name, version in drivers.items() if ours.get(name) != version]
    if not differing:
        return "", False
    listed = "; ".join(
        f"{name} {ours.get(name, 'is missing')} here, and {drivers[name]} on the driver"
        for name in differing
    )
    pins = " ".join(f"{x}=={drivers[x]}" for x in differing if x not in ("python", "shoal"))
    install = f", or install there: {pins}" if pins else ""
    message = (
        f"The worker's {sys.executable} has other versions than the driver: {listed}. "
        f"Give python= the driver's environment{install}."
    )
    return message, any(name in _MUST_MATCH for name in differing)
