"""The gallery's snippets need data of their own, so their calls are checked and not run."""

import ast
import inspect
import re

from tests.support import ROOT


def test_every_call_of_the_library_fits_its_signature():
    page = (ROOT / "docs" / "gallery.md").read_text()
    nodes = list(ast.walk(ast.parse("".join(re.findall(r"(?ms)^```py\n(.*?)^```", page)))))
    modules, checked = {}, set()
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            exec(ast.unparse(node), modules)
    for call in (node for node in nodes if isinstance(node, ast.Call)):
        name = ast.unparse(call.func)
        if re.fullmatch(r"[\w.]+", name) and name.partition(".")[0] in modules:
            keywords = {keyword.arg: None for keyword in call.keywords}
            inspect.signature(eval(name, modules)).bind(*call.args, **keywords)
            checked.add(name.partition(".")[0])
    assert checked == modules.keys() - {"__builtins__"}
