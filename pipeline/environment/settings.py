"""The settings of Python and of common libraries that change what a function computes."""

import re
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from shoal.pipeline.introspect.import_hooks import AfterImport

#: For each library, its settings by name.
Settings = dict[str, dict[str, Any]]
_SIMPLE = (type(None), bool, int, float, str, list, tuple)


class _Library(NamedTuple):
    read: Callable[[Any], Mapping[str, Any]]
    #: Gets the module and the settings that differ.
    write: Callable[[Any, dict[str, Any]], Any]
    #: Whether each thread has its own.
    per_thread: bool = False


def _variables(*names: str) -> _Library:
    return _Library(
        lambda module: {name: getattr(module, name) for name in names},
        lambda module, new: vars(module).update(new),
    )


def _accessors(setters: dict[str, str], per_thread: bool = False) -> _Library:
    """Describe settings by their getters, each with its setter."""
    return _Library(
        lambda module: {getter: getattr(module, getter)() for getter in setters},
        lambda module, new: [getattr(module, setters[x])(value) for x, value in new.items()],
        per_thread,
    )


def _simple(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out objects, such as a formatter, which may not unpickle elsewhere."""
    return {name: value for name, value in settings.items() if isinstance(value, _SIMPLE)}


def _flattened(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in tree.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _write_numpy(numpy: Any, new: dict[str, Any]) -> None:
    errors = {name: new.pop(name) for name in numpy.geterr() if name in new}
    numpy.seterr(**errors)
    numpy.set_printoptions(**new)


def _read_decimal(decimal: Any) -> dict[str, Any]:
    names = ("prec", "rounding", "Emin", "Emax", "capitals", "clamp")
    context = decimal.getcontext()
    return {name: getattr(context, name) for name in names} | {"traps": dict(context.traps)}


def _write_decimal(decimal: Any, new: dict[str, Any]) -> None:
    for name, value in new.items():
        setattr(decimal.getcontext(), name, value)


def _read_umask(os: Any) -> dict[str, int]:
    # Only Linux shows it without a moment in which it is changed.
    with suppress(OSError), open("/proc/self/status", "rb") as status:
        if found := re.search(rb"Umask:\s*(\d+)", status.read(200)):
            return {"umask": int(found[1], 8)}
    return {}


def _read_torch(torch: Any) -> dict[str, Any]:
    def name(dtype: Any) -> str:
        return str(dtype).removeprefix("torch.")

    return {
        "dtype": name(torch.get_default_dtype()),
        "set_grad_enabled": torch.is_grad_enabled(),
        "set_float32_matmul_precision": torch.get_float32_matmul_precision(),
        "use_deterministic_algorithms": torch.are_deterministic_algorithms_enabled(),
        **{
            device: (torch.is_autocast_enabled(device), name(torch.get_autocast_dtype(device)))
            for device in ("cpu", "cuda")
        },
    }


def _write_torch(torch: Any, new: dict[str, Any]) -> None:
    for name, value in new.items():
        if name == "dtype":
            torch.set_default_dtype(getattr(torch, value))
        elif name in ("cpu", "cuda"):
            torch.set_autocast_enabled(name, value[0])
            torch.set_autocast_dtype(name, getattr(torch, value[1]))
        else:
            getattr(torch, name)(value)


def _read_locale(locale: Any) -> dict[str, str]:
    names = ("LC_COLLATE", "LC_MONETARY", "LC_NUMERIC", "LC_TIME")
    return {name: locale.setlocale(getattr(locale, name)) for name in names}


def _read_matplotlib(matplotlib: Any) -> dict[str, Any]:
    # As a plain dict, since reading "backend" would open one. A worker has no screen.
    chosen = dict(dict.items(matplotlib.rcParams))
    del chosen["backend"], chosen["interactive"]
    return chosen


_LIBRARIES = {
    "sys": _accessors(
        {
            "getrecursionlimit": "setrecursionlimit",
            "get_int_max_str_digits": "set_int_max_str_digits",
        }
    ),
    "os": _Library(_read_umask, lambda m, new: m.umask(new["umask"])),
    "calendar": _accessors({"firstweekday": "setfirstweekday"}),
    "csv": _accessors({"field_size_limit": "field_size_limit"}),
    "socket": _accessors({"getdefaulttimeout": "setdefaulttimeout"}),
    "locale": _Library(
        _read_locale, lambda m, new: [m.setlocale(getattr(m, x), new[x]) for x in new]
    ),
    "decimal": _Library(_read_decimal, _write_decimal, True),
    "numpy": _Library(lambda m: m.geterr() | _simple(m.get_printoptions()), _write_numpy, True),
    "scipy.special": _Library(lambda m: m.geterr(), lambda m, new: m.seterr(**new), True),
    "pandas": _Library(
        lambda m: _simple(dict(_flattened(m.options.d))),
        lambda m, new: [m.set_option(x, new[x]) for x in new],
    ),
    "xarray": _Library(lambda m: _simple(m.get_options()), lambda m, new: m.set_options(**new)),
    "sklearn": _Library(lambda m: m.get_config(), lambda m, new: m.set_config(**new), True),
    "zarr": _Library(
        lambda m: _simple(dict(_flattened(m.config.config))), lambda m, new: m.config.set(new)
    ),
    "matplotlib": _Library(_read_matplotlib, lambda m, new: m.rcParams.update(new)),
    "mpmath": _Library(
        lambda m: {"prec": m.mp.prec}, lambda m, new: setattr(m.mp, "prec", new["prec"])
    ),
    "PIL.Image": _variables("MAX_IMAGE_PIXELS"),
    "PIL.ImageFile": _variables("LOAD_TRUNCATED_IMAGES"),
    "jax": _Library(
        lambda m: {x: getattr(m.config, x) for x in ("jax_enable_x64", "jax_debug_nans")},
        lambda m, new: [m.config.update(x, new[x]) for x in new],
    ),
    "torch": _Library(_read_torch, _write_torch, True),
}


def current() -> Settings:
    """Return this thread's settings of the libraries that are loaded."""
    return {name: found for name in _LIBRARIES if (found := _read(name))}


def _read(name: str) -> dict[str, Any]:
    # Another thread may be halfway through the import.
    with suppress(KeyError, AttributeError, RuntimeError, TypeError):
        return dict(_LIBRARIES[name].read(sys.modules[name]))
    return {}


def _write(name: str, wanted: dict[str, Any]) -> dict[str, Any]:
    """Change the settings that differ, and return their old values."""
    old = {key: value for key, value in _read(name).items() if wanted.get(key, value) != value}
    if old:
        _LIBRARIES[name].write(sys.modules[name], {key: wanted[key] for key in old})
    return old


@contextmanager
def on_this_thread(settings: Settings) -> Iterator[None]:
    """Give a thread the settings that it does not share with the rest of its process."""
    old = {name: _write(name, settings[name]) for name in settings if _LIBRARIES[name].per_thread}
    try:
        yield
    finally:
        for name, values in old.items():
            if values:
                _write(name, values)


_adopted: Settings = {}


def adopt(settings: Settings) -> None:
    """Take on the driver's settings, each as soon as its library is imported here."""
    _adopted.clear()
    _adopted.update(settings)
    _after_import.install()
    for name in settings:
        _adopt(name)


def _adopt(name: str) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The driver has been told of a deprecated setting.
        _write(name, _adopted[name])


_after_import = AfterImport(_adopted, _adopt)
