"""A function over a bucket's objects, or over their old versions."""

from shoal.tasks.objects.job import map

__all__ = ["map"]
