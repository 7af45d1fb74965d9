"""Fingerprints differ for functions that behave differently, whatever their layout."""

import ast
import itertools
import sys
import textwrap
import types

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shoal.pipeline.digest.digester import fingerprint

IMPORTS = """
import collections, contextlib, dataclasses, enum, functools, inspect, operator, sys, typing
import numpy as np
"""


def look_at(source, calls):
    """Run a module's text, and return the fingerprint of its `f` and what `f` does."""
    module = types.ModuleType("edited")
    module.__file__ = "/project/edited.py"
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "edited", module)
        exec(IMPORTS + source, vars(module))
        return fingerprint(module.f), [outcome(module.f, *call) for call in calls]


def outcome(function, arguments, keywords):
    try:
        result = function(*arguments, **keywords)
        return repr(list(result) if isinstance(result, types.GeneratorType) else result)
    except Exception as error:
        return type(error)


SIGNATURES = ["x", "x, /", "*, x", "x, *r", "x, **r", "x=1", "x=2", "x, r=0", "x, *, r=0"]
STATEMENTS = ["y = 6 // x", "y += [1, 2][x]", "y -= 1", "y = int(y)", "if 0: yield", "return y"]
BLOCKS = [
    "{}",
    "try:\n{}\nexcept ZeroDivisionError:\n    y = -1",
    "try:\n{}\nexcept Exception:\n    return 'caught'",
    "try:\n{}\nfinally:\n    y *= 2",
    "with contextlib.suppress(IndexError):\n{}",
    "for _ in range(2):\n{}",
    "if x:\n{}",
]
CALLS = [((), {}), ((1, 1), {}), ((), {"x": 1}), ((1,), {"z": 1}), *(((n,), {}) for n in range(4))]


def program(signature, statements, inner, outer, cuts):
    """Put one stretch of the statements in a block, and a stretch around that in another."""

    def block(form, lines):
        body = "\n".join(lines) or "pass"
        return body if form == "{}" else form.format(textwrap.indent(body, "    "))

    a, b, c, d = sorted(cuts)
    middle = [*statements[a:b], block(inner, statements[b:c]), *statements[c:d]]
    lines = ["y = 1", *statements[:a], block(outer, middle), *statements[d:], "return y"]
    return f"def f({signature}):\n" + textwrap.indent("\n".join(lines), "    ")


@given(
    st.sampled_from(SIGNATURES),
    st.lists(st.sampled_from(STATEMENTS), min_size=3, max_size=3),
    st.sampled_from(BLOCKS),
    st.sampled_from(BLOCKS),
    st.data(),
)
def test_functions_with_one_fingerprint_behave_alike(signature, statements, inner, outer, data):
    cuts = st.lists(st.integers(0, 3), min_size=4, max_size=4)
    first = data.draw(cuts)
    source = program(signature, statements, inner, outer, first)
    parts, behaviour = look_at(source, CALLS)
    for other in (
        program(data.draw(st.sampled_from(SIGNATURES)), statements, inner, outer, first),
        program(signature, [*statements[:2], "if 0: yield"], inner, outer, first),
        *(program(signature, statements, inner, outer, data.draw(cuts)) for _ in range(3)),
    ):
        other_parts, other_behaviour = look_at(other, CALLS)
        assert other_parts != parts or other_behaviour == behaviour
    remarked = source.replace(":\n", ':\n    """Why."""\n', 1).replace("\n", "  # So.\n\n")
    assert look_at(remarked, [])[0] == look_at(ast.unparse(ast.parse(source)), [])[0] == parts


#: In each, «this|that» marks an edit that changes what `f(1)` gives.
EDITS = {
    "attribute": "def f(x): return f.scale\nf.scale = «1|2»",
    "keyword default": "def f(x, *, y=«1|2»): return y",
    "rest": "def g(«*|**»r): return r\nf = lambda x: g()",
    "coroutine": "«|async »def g(): pass\nf = lambda x: inspect.iscoroutinefunction(g)",
    "docstring that is read": "def g(): '«a|b»'\nf = lambda x: g.__doc__",
    "annotation that is read": "def g(x: «int|str»): pass\nf = lambda x: g.__annotations__",
    "dunder": "class A: __match_args__ = ('«a|b»',)\nf = lambda x: A.__match_args__",
    "no hash": "class A: «pass|__hash__ = None»\nf = lambda x: bool(hash(A()))",
    "slots": "class A: __slots__ = ['«a|b»']\nf = lambda x: setattr(A(), 'a', x)",
    "static": "class A:\n @«static|class»method\n def g(*r): return len(r)\nf = lambda x: A.g()",
    "deleter": "class A: p = property(fdel=lambda _: «1|1/0»)\nf = lambda x: delattr(A(), 'p')",
    "descriptor": """
        class D:
            def __set__(self, *r): pass
            def __get__(self, *r): return «1|2»
        class A: d = D()
        f = lambda x: A().d""",
    "decorated method": """
        class A:
            @contextlib.contextmanager
            def g(self): yield «1|2»
        f = lambda x: A().g().__enter__()""",
    "metaclass": """
        class M(type):
            def __call__(cls): return «1|2»
        class A(metaclass=M): pass
        f = lambda x: A()""",
    "field": """
        @dataclasses.dataclass
        class A: a: int = dataclasses.field(default=0, metadata={'m': «1|2»})
        f = lambda x: dataclasses.fields(A)[0].metadata""",
    "factory": """
        @dataclasses.dataclass
        class A: a: list = dataclasses.field(default_factory=«list|set»)
        f = lambda x: A()""",
    "field's repr": """
        @dataclasses.dataclass
        class A: a: int = dataclasses.field(repr=«True|False»)
        f = lambda x: A(x)""",
    "named tuple": "class A(typing.NamedTuple): a: int = «1|2»\nf = lambda x: A()",
    "made tuple": "A = collections.namedtuple('A', '«a|b»')\nf = lambda x: A(x)",
    "enum value": "class E(enum.Enum): A = «1|2»\nf = lambda x: E.A.value",
    "enum order": "class E(enum.Enum): «A = 1; B = 2|B = 2; A = 1»\nf = lambda x: list(E)",
    "made enum": "E = enum.Enum('E', '«A B|B A»')\nf = lambda x: E(x)",
    "partial": "f = functools.partial(round, ndigits=«1|-1»)",
    "partial method": """
        class A: g = functools.partialmethod(lambda self, y: y, «1|2»)
        f = lambda x: A().g()""",
    "getter": "g = operator.itemgetter(«0|1»)\nf = lambda x: g('ab')",
    "typed cache": "g = functools.lru_cache(typed=«True|False»)(lambda *r: r)\n"
    "f = lambda x: (g(x, 1), g(x, 1.0))",
    "decorator": """
        def times(n):
            return lambda g: functools.wraps(g)(lambda x: n * g(x))
        @times(«1|2»)
        def f(x): return x""",
    "dispatch": """
        @functools.singledispatch
        def f(x): return 0
        f.register(«int|str», lambda x: 1)""",
    "dispatched method": """
        class A:
            @functools.singledispatchmethod
            def g(self, x): return 0
            g.register(int, lambda self, x: «1|2»)
        f = lambda x: A().g(x)""",
    "vectorized": "f = np.vectorize(lambda x: x / 2, otypes=[«int|float»])",
    "subclass": """
        class A: pass
        class B(A): n = «1|2»
        f = lambda x: A.__subclasses__()[0].n""",
    "namesake": "from «math|cmath» import sqrt\nf = lambda x: sqrt(x)",
    "globals": "def g1(): return «1|2»\nf = lambda x: globals()[f'g{x}']()",
    "global by name": "limit = «1|2»\nf = lambda x: globals()['limit']",
    "own module": "def g1(): return «1|2»\nf = lambda x: getattr(sys.modules[__name__], f'g{x}')()",
    "eval": "limit = «1|2»\nf = lambda x: eval('limit + 1')",
    "read cache": "MEMO = {1: «1|2»}\nf = lambda x: MEMO.setdefault(x, 0)",
    "read tally": "n = «1|2»\ndef f(x):\n global n\n n += 1\n return n",
    "generator": "g = (n for n in [«1|2»])\nf = lambda x: next(g)",
}


def versions_of(text):
    pieces = textwrap.dedent(text).replace("»", "«").split("«")
    for side in (0, 1):
        marks = zip(pieces, itertools.cycle([False, True]))
        yield "".join(piece.split("|")[side] if marked else piece for piece, marked in marks)


@pytest.mark.parametrize("name", EDITS)
def test_an_edit_that_changes_behaviour_changes_the_fingerprint(name):
    before, after = versions_of(EDITS[name])
    (parts, behaviour), (other_parts, other) = (look_at(x, [((1,), {})]) for x in (before, after))
    assert behaviour != other and parts != other_parts
    assert look_at(f"\n\n# Moved.\n{before}", [])[0] == parts


@pytest.mark.parametrize(
    "text",
    [
        "class A: '«a|b»'\nf = lambda x: A()",
        "def f(x):\n«|\n» class A: '«a|b»'\n return A",
        "class A:\n @property\n def p(self): '«a|b»'\nf = lambda x: A()",
        "@functools.cache\ndef f(x): '«a|b»'",
        "@np.vectorize\ndef f(x): '«a|b»'",
        "def f(x«|: int»): return (x,«|\n» x)",
        "class A: «a = 1; b = 2|b = 2; a = 1»\nf = lambda x: A",
        "class E(enum.Flag): A = 1; B = 2\n«|E(3), ~E.A»\nf = lambda x: E.A",
        "class A: pass\n«|import copy; copy.copy(A()), A.__annotations__»\nf = lambda x: A",
        "@functools.singledispatch\ndef f(x): pass\n«|f(1)»",
        "calls = [«|1»]\ndef f(x): calls.append(x)",
        "count = «0|5»\ndef f(x):\n global count\n count += 1",
        "limit, OTHER = 1, «1|2»\nf = lambda x: globals()['limit']",
        "started = «1|2»\nf = lambda x: globals()[x]",
        "from random import random, seed\nseed(«1|2»)\nf = lambda x: random",
        "import dask\ng = dask.delayed(lambda: 1)«|»\nf = lambda x: g",
    ],
)
def test_an_edit_that_changes_nothing_leaves_the_fingerprint(text):
    before, after = versions_of(text)
    assert look_at(before, [])[0] == look_at(after, [])[0]
