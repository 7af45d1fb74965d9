from ._abx.job import abx as abx
from ._abx.score import Score as Score
from ._dtw.job import dtw as dtw
from ._dtw.task import Alignment as Alignment
from .io.abxpy import AbxpyTask as AbxpyTask
from .io.features import Features as Features
from .io.items import read_items as read_items
