"""Digests of values and functions that are the same in every process and on every day.

`dask.tokenize` will not do: it names an importable function without reading it, changes with
comments and the hash seed, and lets some different arrays of strings collide.
"""

import hashlib
from collections import Counter
from collections.abc import Iterable
from typing import Any

from shoal.pipeline.digest import caches, source_code
from shoal.pipeline.digest.data_forms import Form
from shoal.pipeline.digest.forms import Unidentifiable, form_of, outline_of
from shoal.pipeline.introspect import libraries

#: A digest for each part, by a label such as "the function `score`", and libraries' versions.
Fingerprint = dict[str, str]

PLAIN = frozenset([type(None), bool, int, float, complex, str])
CONTAINERS = frozenset([list, tuple, dict, set, frozenset])
#: A longer list of strings is data, and does not name modules or variables.
_MOST_NAMES = 200
_NUMPY_NUMBERS = ("int64", "float64", "int32", "float32")


class Digester:
    """Digests values by content, and the user's functions by what they do and all that they use.

    No digest holds a library's version, because a changed digest means silently running again.
    The versions of the libraries that were met gather in `versions`, to be refused by name.
    """

    size = 20

    def __init__(self, arguments: Iterable[str] = ()) -> None:
        #: Strings that the code will be given, by which it may find other code.
        self.arguments = arguments
        self.versions: Fingerprint = {}
        self._modules: set[str] = set()
        self._remembered: dict[int, tuple[Any, bytes]] = {}

    def digest(self, value: Any) -> bytes:
        if type(value) not in PLAIN:
            return self._walk().digest(value)
        plain = _plain_bytes(value)  # The walk's own answer, without the cost of a walk.
        return hashlib.sha256(b"plain:%d:%s" % (len(plain), plain)).digest()[: self.size]

    def combined(self, digests: Any) -> bytes:
        """Digest digests and the labels that go with them, which name no library."""
        return self._walk(in_content=False).digest(digests)

    def remembered(self, value: Any) -> bytes:
        """Digest a value that may be large and met again, while it is known not to change."""
        if type(value) in PLAIN:
            return self.digest(value)
        if id(value) not in self._remembered:
            digest = self.combined(self.parts(value)) if self.is_code(value) else self.digest(value)
            self._remembered[id(value)] = value, digest
        return self._remembered[id(value)][1]

    def parts(self, value: Any, label: str = "") -> Fingerprint:
        """Digest a value, and apart from it each piece of the user's code and data that it uses."""
        walk = self._code_walk()
        whole = walk.digest(value).hex()
        return {**walk.finish(), label: whole}

    def count_library(self, module: str) -> None:
        if module not in self._modules:
            self._modules.add(module)
            self.versions |= libraries.versions_behind(module)

    def condensed(self, buffer: Any) -> Any:
        """Return the bytes to hash for an array's own."""
        return buffer

    def is_code(self, value: Any) -> bool:
        return source_code.is_users(value)

    def _walk(self, in_content: bool = True) -> "Walk":
        return Walk(self, in_content)

    def _code_walk(self) -> "CodeWalk":
        return CodeWalk(self)


def fingerprint(value: Any, label: str = "") -> Fingerprint:
    """Return the digests of a value's parts, and the versions of the libraries that they name."""
    digester = Digester()
    return digester.parts(value, label) | digester.versions


def differences(old: Fingerprint, new: Fingerprint) -> list[str]:
    """Name the parts that differ. A library that only one of the two names is no difference."""
    both = [label for label in new if label in old and old[label] != new[label]]
    is_version = libraries.is_version
    return [
        *(f"{label} ({old[label]}, now {new[label]})" for label in both if is_version(label)),
        *(label for label in both if not is_version(label)),
        *(f"{label} (new)" for label in new if label not in old and not is_version(label)),
        *(f"{label} (gone)" for label in old if label not in new and not is_version(label)),
    ]


class Walk:
    """One pass over one value."""

    def __init__(self, digester: Digester, in_content: bool = True) -> None:
        self._digester = digester
        #: Whether the walk is in a value's content, and not in the labels that describe it.
        self._in_content = in_content
        self._open: dict[int, int] = {}
        #: Objects that are being read, or that are part of a cycle, each with its number.
        self._objects: dict[int, tuple[Any, int]] = {}
        self._finished: dict[int, tuple[Any, bytes]] = {}
        self._cycles = 0

    def digest(self, value: Any) -> bytes:
        sha = hashlib.sha256()
        self._feed(sha, value)
        return sha.digest()[: self._digester.size]

    def _code(self, value: Any) -> Any:
        """Return what stands for one of the user's functions or classes."""
        return self._digester.remembered(value)

    def _form(self, value: Any) -> Form:
        return form_of(value)

    def _feed(self, sha: Any, value: Any) -> None:
        kind = type(value)
        if kind in PLAIN:
            feed_bytes(sha, b"plain", _plain_bytes(value))
        elif kind in CONTAINERS:
            self._feed_container(sha, value)
        else:
            self._feed_other(sha, value)

    def _feed_other(self, sha: Any, value: Any) -> None:
        kind = type(value)
        if kind is Form:
            self._feed_form(sha, value)
        elif kind is bytes or kind is bytearray:
            feed_bytes(sha, kind.__name__.encode(), value)
        elif kind.__name__ in _NUMPY_NUMBERS and kind.__module__ == "numpy":  # Common items.
            feed_bytes(sha, kind.__name__.encode(), _plain_bytes(value.item()))
        elif self._digester.is_code(value):
            feed_bytes(sha, b"code", ascii(self._code(value)).encode())
        elif id(value) in self._objects:
            self._cycles += 1
            sha.update(b"again:%d:" % self._objects[id(value)][1])
        else:
            feed_bytes(sha, b"object", self._digest_object(value))

    def _digest_object(self, value: Any) -> bytes:
        """Give an object that is met twice the digest that an equal copy would have."""
        if known := self._finished.get(id(value)):
            return known[1]
        cycles, sha = self._cycles, hashlib.sha256()
        self._objects[id(value)] = value, len(self._objects)
        self._feed_form(sha, self._form(value))
        if cycles == self._cycles:
            del self._objects[id(value)]
            if self._in_content:
                self._finished[id(value)] = value, sha.digest()
        return sha.digest()

    def _feed_form(self, sha: Any, form: Form) -> None:
        sha.update(b"form:")
        self._feed_labels(sha, form.labels)
        if self._in_content:
            for module in form.modules:
                self._digester.count_library(module)
        if form.buffer is not None:
            feed_bytes(sha, b"buffer", self._digester.condensed(form.buffer))
        self._feed(sha, form.content)

    def _feed_container(self, sha: Any, value: Any) -> None:
        if id(value) in self._open:
            self._cycles += 1
            self._feed_labels(sha, ("cycle", self._open[id(value)]))
            return
        self._open[id(value)] = len(self._open)
        sha.update(b"%s:%d:" % (type(value).__name__.encode(), len(value)))
        if isinstance(value, set | frozenset):
            members = sorted(value, key=source_code.line_of)  # Namesakes are numbered as met.
            sha.update(b"".join(sorted(map(self._digest_apart, members))))
        elif isinstance(value, dict):
            self._feed(sha, [list(value), list(value.values())])
        elif len(value) > 16 and (text := _as_text(value)):
            feed_bytes(sha, b"plains", text)
        else:
            for member in value:
                self._feed(sha, member)
        del self._open[id(value)]

    def _feed_labels(self, sha: Any, labels: Any) -> None:
        in_content, self._in_content = self._in_content, False
        self._feed(sha, labels)
        self._in_content = in_content

    def _digest_apart(self, member: Any) -> bytes:
        """Digest a set's member so that the members before it make no difference."""
        count = len(self._objects)
        digest = self.digest(member)
        while len(self._objects) > count:
            self._objects.popitem()
        return digest


class CodeWalk(Walk):
    """A walk that digests each of the user's functions, classes and variables on its own."""

    def __init__(self, digester: Digester) -> None:
        super().__init__(digester)
        self._labels: dict[int, str] = {}
        self._namesakes: Counter[str] = Counter()
        self._met: list[Any] = []
        self._texts = set(digester.arguments)

    def finish(self) -> Fingerprint:
        parts: Fingerprint = {}
        for code, (own, variables) in source_code.parts_of_each(self._met, self._texts):
            label = self._labels[id(code)]
            if own is not None:
                parts[label] = self._digest_apart(own).hex()
            for name, value in variables.items():
                parts[f"`{name}`, used by {label}"] = self._digest_apart(value).hex()
        return parts

    def _code(self, value: Any) -> Any:
        if id(value) not in self._labels:
            kind = "class" if isinstance(value, type) else "function"
            label = f"the {kind} `{value.__qualname__}`"
            self._namesakes[label] += 1
            number = self._namesakes[label]
            self._labels[id(value)] = f"{label} (number {number})" if number > 1 else label
            self._met.append(value)
        return self._labels[id(value)]

    def _feed_container(self, sha: Any, value: Any) -> None:
        if self._in_content and len(value) <= _MOST_NAMES:
            self._texts.update(member for member in value if type(member) is str)
        super()._feed_container(sha, value)

    def _form(self, value: Any) -> Form:
        try:
            return form_of(value, caches.attributes_as_given)
        except Unidentifiable:
            return outline_of(value)


def _plain_bytes(value: Any) -> bytes:
    if type(value) is int:
        return b"int:%x" % value  # Python refuses to write a huge integer in decimal.
    return f"{type(value).__name__}:{value!a}".encode()


def _as_text(values: Any) -> bytes | None:
    """Write a sequence of plain values in one call, which is ten times quicker than walking it."""
    if not set(map(type, values)) <= PLAIN:
        return None
    try:
        return ascii(values).encode()
    except ValueError:  # An integer is too long to write.
        return None


def feed_bytes(sha: Any, tag: bytes, content: Any) -> None:
    sha.update(b"%s:%d:" % (tag, len(content)))
    sha.update(content)
