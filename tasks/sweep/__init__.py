"""A function over a grid of parameters: its results, its timings, or an estimator's scores."""

from shoal.tasks.sweep.job import dataset, table
from shoal.tasks.sweep.ranking import rank
from shoal.tasks.sweep.search import Search, cross_validate
from shoal.tasks.sweep.timing import timings

__all__ = ["Search", "cross_validate", "dataset", "rank", "table", "timings"]
