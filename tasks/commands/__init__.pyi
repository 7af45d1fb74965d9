from .job import run as run
from .steps import CommandError as CommandError
