import functools
import importlib
import shutil
import sys

import pytest

import shoal
from tests.pipeline.checkpoint.work import Folder, log


@pytest.fixture
def saved_in(tmp_path, monkeypatch):
    """A new checkpoint, with the test's own folder as the current one."""
    monkeypatch.chdir(tmp_path)
    log.calls.clear()
    return Folder(tmp_path / "checkpoint")


class Project:
    """Modules and installed distributions, which each run imports afresh."""

    def __init__(self, folder):
        self.folder, self.site = folder, folder / "site-packages"

    def write(self, files):
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)

    def install(self, name, module, version, text, **records):
        for older in self.site.glob(f"{name}-*"):
            shutil.rmtree(older)
        records["METADATA"] = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        records["RECORD"] = f"{module}/__init__.py,,\n"
        self.write({f"site-packages/{name}-{version}.dist-info/{x}": records[x] for x in records})
        self.write({f"site-packages/{module}/__init__.py": text})

    def forget(self):
        importlib.invalidate_caches()
        for name, module in list(sys.modules.items()):
            if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(self.folder)):
                del sys.modules[name]

    def run(self, **options):
        """Run the job of `work.py`, and return its result and how much was resumed."""
        self.forget()
        job = importlib.import_module("work").job
        start = job.submit if isinstance(job, shoal.Job) else functools.partial(shoal.submit, job)
        run = start(checkpoint=self.folder / "saved", scheduler="sync", **options)
        return run.result(), run.progress.resumed


@pytest.fixture
def project(tmp_path, monkeypatch):
    project = Project(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(project.site)
    monkeypatch.syspath_prepend(tmp_path)
    yield project
    project.forget()
