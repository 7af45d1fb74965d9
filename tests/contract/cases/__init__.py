import pkgutil
from importlib import import_module


def cases_in(module):
    return import_module(f"{__name__}.{module}").CASES


def all_cases():
    return [case for module in pkgutil.iter_modules(__path__) for case in cases_in(module.name)]
