from .charts import chart as chart
from .files import read as read
from .job import diagnose as diagnose
from .job import evaluate as evaluate
