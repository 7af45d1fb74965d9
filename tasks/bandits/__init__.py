"""Multi-armed bandits: an arm for each of many contexts, from a log of earlier choices."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
