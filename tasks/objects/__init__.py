"""A function over a bucket's objects, or over their old versions."""

from shoal.tasks.objects.graph import map

__all__ = ["map"]
