"""Settings, kept in Dask's configuration under `shoal`."""

import pkgutil
from typing import Any

import dask.config
import yaml

dask.config.update_defaults(yaml.safe_load(pkgutil.get_data("shoal", "shoal.yaml") or b""))


def setting(name: str) -> Any:
    return dask.config.get(f"shoal.{name}")
