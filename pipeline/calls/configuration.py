"""What `joblib.parallel_config`, and joblib's backends, mean for `shoal.Parallel`."""

from typing import Any

import joblib
from joblib.parallel import BACKENDS as REGISTERED

from shoal._errors import InputError
from shoal._imported import is_a
from shoal.pipeline.calls.backend import ShoalBackend
from shoal.pipeline.calls.settings import BACKENDS
from shoal.pipeline.driver.options import Options


def completed(given: dict[str, Any]) -> dict[str, Any]:
    """Add the configuration to `Parallel`'s arguments. Our backends become names and settings."""
    with joblib.parallel_config() as config:
        # What has not been set is a marker, which holds the default.
        found = {name: x for name, x in config.items() if not hasattr(x, "default_value")}
    backend = given.get("backend", found.get("backend"))
    if "require" in found | given and "backend" not in given:
        backend = backend if getattr(backend, "supports_sharedmem", False) else None
    of_backend = _settings_of(backend)
    return of_backend | found | given | {"backend": of_backend["backend"]}


def _settings_of(backend: Any) -> dict[str, Any]:
    if backend == "shoal":
        return {"backend": None, "n_jobs": -1}
    if hasattr(backend, "Pool"):  # A context of `multiprocessing`.
        return {"backend": "multiprocessing"}
    if is_a(backend, "joblib._dask", "DaskDistributedBackend"):
        return {"backend": "dask", "scheduler": backend.client}
    names = [name for name in BACKENDS if type(backend) is REGISTERED.get(name)]
    if not (names or isinstance(backend, ShoalBackend)):
        return {"backend": backend}
    own = {"inner_max_num_threads": backend.inner_max_num_threads, **backend.backend_kwargs}
    return own | ({"backend": names[0]} if names else _settings_of("shoal"))


def delegate_for(given: dict[str, Any], return_as: str) -> Any:
    """Return a `joblib.Parallel` if the backend is a third party's, which runs the calls itself."""
    backend = given["backend"]
    is_registered = isinstance(backend, str) and backend in REGISTERED.keys() - BACKENDS.keys()
    if not (is_registered or isinstance(backend, joblib.ParallelBackendBase)):
        return None
    if ours := sorted(given.keys() & Options.__dataclass_fields__.keys() - {"timeout"}):
        raise InputError(f"{ours[0]} needs shoal to run the calls, but the backend is {backend!r}.")
    return joblib.Parallel(return_as=return_as, **given)
