"""Average precision of temporal detections, and what their false positives cost."""

from shoal.tasks.detection.charts import chart
from shoal.tasks.detection.files import read
from shoal.tasks.detection.job import diagnose, evaluate

__all__ = ["chart", "diagnose", "evaluate", "read"]
