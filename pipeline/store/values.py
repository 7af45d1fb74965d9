"""Results as pickles that outlast the process, and the run, that made them.

Tables are pickled too. With protocol 5, their buffers are mapped without a copy, and no type, label
or mask changes.
"""

import functools
import io
import pickle
import sys
from collections.abc import Iterable
from contextlib import suppress
from importlib import import_module
from operator import attrgetter
from types import FunctionType
from typing import Any

import cloudpickle

from shoal.pipeline.introspect.libraries import is_users_namespace
from shoal.pipeline.introspect.users_code import namespace_of
from shoal.pipeline.serialize import script_classes
from shoal.pipeline.serialize.pickles import Pickled, Pickler, pickle_of
from shoal.pipeline.store.segments import Receipt

Names = tuple[tuple[str, str], ...]


class _Pickler(Pickler):
    """Pickles each class of the user's script by its name, with a spare copy.

    A rerun of the script must get its own class back, and any other reader has only the copy.
    """

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type) and script_classes.is_in_script(value):
            if self._code is not None:
                self._code.append(value)
            return script_class, (value.__qualname__, _spare_copy(value))
        return super().reducer_override(value)


_spare_copy = functools.lru_cache(64)(cloudpickle.dumps)
_load_spare = functools.lru_cache(64)(pickle.loads)


def script_class(name: str, spare: bytes) -> Any:
    return script_classes.find(name) or _load_spare(spare)


def dumps(value: Any, protocol: int = 5, **options: Any) -> bytes:
    with io.BytesIO() as file:
        _Pickler(file, protocol=protocol, **options).dump(value)
        return file.getvalue()


def dump(values: Any) -> tuple[Pickled, Names]:
    """Pickle results. Also return the names of the user's code in them."""
    met: list[Any] = []
    pickled = pickle_of(values, dumps, code=met)
    names = {(x.__module__, x.__qualname__) for x in met if _is_users(x)}
    return pickled, tuple(sorted(names))


def _is_users(code: Any) -> bool:
    module = sys.modules.get(code.__module__)
    return module is not None and is_users_namespace(namespace_of(module))


def load(receipt: Receipt, *, mapped: bool = False) -> Any:
    """Return a receipt's results, or raise `Damaged`."""
    pickled = receipt.pickled(mapped=mapped)
    try:
        return pickled.load()
    except MemoryError:
        raise
    except Exception as error:
        raise receipt.damaged(f"it cannot be unpickled: {error!r}") from error


def code_in(receipts: Iterable[Receipt]) -> list[Any]:
    """Return the driver's own classes and functions that some results name."""
    found = []
    for module, name in sorted({name for receipt in receipts for name in receipt.code}):
        with suppress(Exception):  # Then the worker has only what the pickle holds.
            found.append(attrgetter(name)(import_module(module)))
    return [code for code in found if isinstance(code, type | FunctionType)]
