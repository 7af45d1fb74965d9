"""Print pins of the lowest versions that pyproject.toml allows, for `make test-lowest`."""

import re
import tomllib
from pathlib import Path

if __name__ == "__main__":
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    needs = project["dependencies"] + project["optional-dependencies"]["s3"]
    bounds = (re.match(r"([\w-]+)(?:\[.*\])?>=([\d.]+)", need).groups() for need in needs)
    print(*(f"{name}=={version}" for name, version in bounds))
