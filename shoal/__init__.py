"""Parallel loops as Dask graphs: no lost work, and the same answer on a laptop or a cluster."""

import os

import lazy_loader

if os.name != "posix":
    raise ImportError("shoal needs a POSIX system, such as Linux. On Windows, run it inside WSL.")

__version__ = "0.2.0"

# Every `dask` command and every child process imports this package, so names load on first use.
# Here and in the workloads, the .pyi file beside the module is the one list of them.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__.remove("data")  # A star import must not replace the user's own `data`.
