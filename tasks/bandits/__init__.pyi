from .bandit import Bandit as Bandit
from .bandit import Decisions as Decisions
