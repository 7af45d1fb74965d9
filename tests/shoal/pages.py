"""Read the blocks of a page of the manual, and run them. `test_docs.py` gives the rules."""

import io
import os
import re
import shlex
import signal
import subprocess
import sys
from contextlib import ExitStack, redirect_stdout, suppress
from dataclasses import dataclass
from glob import glob
from pathlib import Path

from tests.support import ROOT, run_script

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
_BLOCK = re.compile(
    r"^(?P<marks>(?:<!-- [a-z ]+: .* -->\n+)*)"
    r'(?P<indent> *)```(?P<language>\w*)(?: title="(?P<title>[^"]+)")?(?P<rest>.*)\n'
    r"(?P<body>(?s:.*?))^(?P=indent)```$",
    re.MULTILINE,
)
# A run prints these once it has lasted two seconds, as any run may on a busy machine.
_PROGRESS = re.compile(r"(?m)^\S+: [\d,/]+ (items|batches|tasks)(, .*)?\n")
_SCRIPT = """
import gc as _gc
import sys

_gc.set_threshold(20_000)  # Collections take a fifth of the time of the imports.
sys.path.append({root!r})
from tests.shoal.pages import follow as _follow
sys.path.pop()

_follow({page!r}, globals(), system={system})
print("the end")
"""


@dataclass(frozen=True)
class Block:
    place: str
    line: int
    language: str
    title: str | None
    marks: dict
    body: str


def blocks(page):
    text, found = Path(page).read_text(encoding="utf-8"), []
    for match in _BLOCK.finditer(text):
        line = text.count("\n", 0, match.start("body"))
        marks = dict(re.findall(r"<!-- ([a-z ]+): (.*) -->", match["marks"]))
        body = re.sub(f"(?m)^{match['indent']}", "", match["body"])
        language = match["language"] + match["rest"]
        found.append(Block(f"{page}:{line}", line, language, match["title"], marks, body))
    return found


def needs(page):
    return {block.marks["needs"] for block in blocks(page) if "needs" in block.marks}


def empty_s3_for(page, request):
    if any("s3://" in block.body for block in blocks(page)):
        request.getfixturevalue("s3_server")
        from moto.s3.models import s3_backends

        for account in s3_backends.values():
            account["aws"].reset()


def run_page(page, folder, *, system=False):
    """Follow a page in a new process, in `folder`."""
    output, _ = run_script(
        folder,
        _SCRIPT.format(root=str(ROOT), page=str(page), system=system),
        name="_page.py",
        stdin=subprocess.DEVNULL,
        PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        DASK_CONFIG=str(Path(folder, "~/.config/dask")),
        DASK_SHOAL__DASHBOARD_ADDRESS="127.0.0.1:0",
        DASK_JOBQUEUE__SLURM__SCHEDULER_OPTIONS__HOST="127.0.0.1",
        AWS_EC2_METADATA_DISABLED="true",
    )
    assert output.endswith("the end\n")


def follow(page, namespace, *, system):
    """Do what a reader of the page would, in this process."""
    printed = None
    with Terminal() as terminal:
        for block in blocks(page):
            if block.marks.keys() & {"not run", "from"} or ("needs" in block.marks and not system):
                printed = None
            elif block.title:
                _write(block)
            elif block.language == "python":
                code = compile("\n" * block.line + block.body, page, "exec")
                with redirect_stdout(io.StringIO()) as output:
                    exec(code, namespace)
                printed = output.getvalue()
            elif block.language == "output" and printed is not None:
                _check_output(block, block.body, printed)
            elif block.language == "console":
                _type_commands(block, terminal)


def fits(shown, printed):
    """Say whether output is as shown, where `...` is any text and runs of spaces are alike."""
    pieces = [re.escape(" ".join(piece.split())) for piece in shown.split("...")]
    return re.fullmatch(".*?".join(pieces), " ".join(printed.split())) is not None


class Terminal(ExitStack):
    """Runs command lines, and on leaving ends those that they left in the background."""

    background = None

    def run(self, line):
        """Return the exit status, the standard output, and that mixed with the errors."""
        words = shlex.split(line, comments=True)
        unquoted = re.sub(r"""'[^']*'|"[^"$`]*"|\s#.*""", "", line)
        if words[-1] == "&":
            self._start(line[: line.rindex("&")])
            return 0, "", ""
        if words[0] == "shoal" and not re.search(r"[|&;<>$`~{(]", unquoted):
            return _run_shoal([x for word in words[1:] for x in _expand(word, unquoted)])
        typed = line.replace("$!", str(self.background.pid)) if self.background else line
        ended = subprocess.run(["bash", "-c", typed], capture_output=True, text=True)
        if words[0] == "kill" and "$!" in words:  # It has ended before a person types again.
            self.background.wait(60)
        return ended.returncode, ended.stdout, ended.stderr + ended.stdout

    def _start(self, line):
        self.background = subprocess.Popen(["bash", "-c", f"exec {line}"], stdout=sys.stderr)
        self.callback(_end, self.background)


def _end(process):
    process.send_signal(signal.SIGTERM)
    with suppress(subprocess.TimeoutExpired):
        process.wait(60)
    process.kill()


def _expand(word, unquoted):
    is_pattern = re.search(r"[*?[]", word) and word in unquoted.split()
    return (is_pattern and sorted(glob(word))) or [word]


def _run_shoal(arguments):
    from click.testing import CliRunner

    from shoal.cli import main

    ended = CliRunner().invoke(main, arguments, catch_exceptions=False, prog_name="shoal")
    return ended.exit_code, ended.stdout, ended.output


def _write(block):
    path = Path(block.title)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(block.body, encoding="utf-8")
    if block.title.startswith("~/.config/dask/"):
        import dask.config

        dask.config.refresh()


def _type_commands(block, terminal):
    for entry in re.split(r"(?m)^\$ ", block.body.replace("\\\n", ""))[1:]:
        line, _, shown = entry.partition("\n")
        status, output, everything = terminal.run(line)
        expected = int(block.marks.get("status", 0))
        assert status == expected, f"{block.place}: `{line}` ended with {status}:\n{everything}"
        forms = everything, _PROGRESS.sub("", everything)
        if shown.strip() and not any(fits(shown, form) for form in forms):
            _check_output(block, shown, output or everything)


def _check_output(block, shown, printed):
    if block.marks.get("output") != "varies":
        assert fits(shown, printed), f"{block.place} shows\n{shown}\nbut the output is\n{printed}"
