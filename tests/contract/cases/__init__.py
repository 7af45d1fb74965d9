import pkgutil
from importlib import import_module


def all_cases():
    modules = [module.name for module in pkgutil.iter_modules(__path__)]
    return [case for name in modules for case in import_module(f"{__name__}.{name}").CASES]
