"""The small JSON files that are saved with a tokenizer."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

from shoal._errors import InputError
from shoal.pipeline.io.text import read_text


def object_in(path: Path) -> dict[str, Any]:
    """Return the object in a file of settings, which is empty if there is no such file."""
    content = parse_json(read_text(path), path) if path.exists() else {}
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold a JSON object. Save it again.")
    return content


def parse_json(text: str, path: Path, advice: str = "Save it again.") -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        counts = Counter(key for key, _ in pairs)
        if repeated := [key for key, count in counts.items() if count > 1]:
            raise InputError(f"{path} lists {repeated[0]!r} twice.")
        return dict(pairs)

    try:
        return json.loads(text, object_pairs_hook=without_repeats)
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(f"Cannot read {path} as JSON ({error}). {advice}") from None
