from ._recompute import recompute as recompute
from .als import ALS as ALS
from .data.interactions import Interactions as Interactions
from .data.interactions import interactions as interactions
from .evaluation import split as split
from .recommend.queries import Neighbours as Neighbours
from .recommend.queries import Recommendations as Recommendations
