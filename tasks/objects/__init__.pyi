from .job import map as map
