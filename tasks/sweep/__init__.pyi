from .job import dataset as dataset
from .job import table as table
from .ranking import rank as rank
from .search import Search as Search
from .search import cross_validate as cross_validate
from .timing import timings as timings
