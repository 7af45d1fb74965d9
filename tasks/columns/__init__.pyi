from .job import screen as screen
from .transformer import ColumnScreen as ColumnScreen
