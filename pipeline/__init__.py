"""The builder, and all that runs a job. Workloads import the builder from here."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
