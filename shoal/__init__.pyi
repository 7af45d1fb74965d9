from . import data as data
from ._errors import InputError as InputError
from .cluster.connect import Connection as Connection
from .cluster.connect import connect as connect
from .cluster.connect import has_gpus as has_gpus
from .pipeline.builder import compute as compute
from .pipeline.builder import map as map
from .pipeline.builder import map_batches as map_batches
from .pipeline.builder import map_groups as map_groups
from .pipeline.builder import submit as submit
from .pipeline.checkpoint.results import read_checkpoint as read_checkpoint
from .pipeline.driver.run import Run as Run
from .pipeline.errors import CheckpointError as CheckpointError
from .pipeline.errors import Failure as Failure
from .pipeline.errors import ItemError as ItemError
from .pipeline.io.patterns.files import files as files
from .pipeline.job import Job as Job
from .pipeline.joblib import Parallel as Parallel
from .pipeline.joblib import delayed as delayed
from .pipeline.loop_state import LoopState as LoopState
from .pipeline.plan.balance import balance as balance
from .pipeline.sinks.zarr.transform.decorator import transform as transform
from .pipeline.sinks.zarr.transform.schema import Tensor as Tensor
from .pipeline.sources.table import read_table as read_table
from .pipeline.worker.metrics import count as count
from .pipeline.worker.metrics import record as record

__version__: str
