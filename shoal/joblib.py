"""Importing this gives joblib the backend "shoal".

`joblib.parallel_config(backend="shoal", ...)` then takes the options of `Job.compute`.
"""

import joblib

from shoal.pipeline.calls.backend import ShoalBackend

joblib.register_parallel_backend("shoal", ShoalBackend)
