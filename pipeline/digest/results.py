"""Digests of results, made where the results are, by which a later stage knows its items.

They only name the user's classes, whose code may be edited while a result stays saved. The driver
adds the code as it is now.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from shoal.pipeline.digest.digester import Digester

#: The bytes of a digest by which a checkpoint knows a unit.
KEY_BYTES = 16


class ResultDigests(NamedTuple):
    """Code and libraries are only named, since they may change while the results stay saved."""

    packed: bytes
    #: By offset, a pickled list of the user's classes and functions in that result.
    code: dict[int, bytes]
    modules: frozenset[str]

    @classmethod
    def of(cls, results: Sequence[Any], dumps: Callable[[Any], bytes]) -> "ResultDigests":
        digester, digests, code = _NamingDigester(), [], {}
        pickles: dict[tuple[int, ...], tuple[bytes, Any]] = {}
        for offset, result in enumerate(results):
            digests.append(digester.digest(result))
            if met := digester.met:
                if (identity := tuple(met)) not in pickles:
                    pickles[identity] = dumps(list(met.values())), met
                code[offset], digester.met = pickles[identity][0], {}
        return cls(b"".join(digests), code, frozenset(digester.modules))


class _NamingDigester(Digester):
    size = KEY_BYTES

    def __init__(self) -> None:
        super().__init__()
        self.met: dict[int, Any] = {}
        self.modules: set[str] = set()

    def remembered(self, value: Any) -> bytes:
        self.met[id(value)] = value
        return b"%d" % list(self.met).index(id(value))

    def count_library(self, module: str) -> None:
        self.modules.add(module)
