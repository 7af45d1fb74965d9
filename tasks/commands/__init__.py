"""Programs run for many targets, without a shell: a warm-up, a build with retries, a publish."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
