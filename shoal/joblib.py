"""Importing this gives joblib the backend "shoal".

`joblib.parallel_config(backend="shoal", ...)` then takes the options of `Job.compute`.

Loops inside a call run serially, or on threads if there is `cores_per_item` or
`inner_max_num_threads`. An estimator that cuts its work by the number of jobs, such as
`LatentDirichletAllocation`, gives results that vary with that number, as under joblib.

A fit that raises is not saved, so a rerun tries it again. scikit-learn's callbacks are not called
for saved fits, so a new callback other than a `ProgressBar` makes every fit run again. If one
`with` block repeats a loop, each round has results of its own, unless every `random_state` of the
estimator is set.
"""

import joblib

from shoal.pipeline.calls.backend import ShoalBackend

joblib.register_parallel_backend("shoal", ShoalBackend)
