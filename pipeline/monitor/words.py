"""Counts, times and users' text, as they are shown."""

import re

_COLOURS = re.compile(r"\x1b\[[\d;]*m|\r(?=\n)")
#: Controls, and the marks that turn the direction of the text after them.
_UNSHOWABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def counted(done: int, total: int | None, unit: str) -> str:
    """Return words such as "120/500 items"."""
    if (done if total is None else total) != 1:
        unit = "batches" if unit == "batch" else f"{unit}s"
    return f"{done:,} {unit}" if total is None else f"{done:,}/{total:,} {unit}"


def clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return (
        f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"
    )


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{1000 * seconds:.2g} ms" if seconds < 0.0995 else f"{seconds:.2f} s"
    return f"{seconds:.1f} s" if seconds < 100 else clock(seconds)


def printable(text: str) -> str:
    """Keep users' text from moving the cursor or setting colours."""
    return "".join(letter if letter.isprintable() else "?" for letter in text)


def clip(text: str, most_bytes: int) -> str:
    """Return text that can be stored and shown, with its middle left out if it is too long."""
    if len(text) > most_bytes:
        text = text[: most_bytes // 2 + 1] + text[-most_bytes // 2 :]
    encoded = _UNSHOWABLE.sub("?", _COLOURS.sub("", text)).encode(errors="backslashreplace")
    if len(encoded) <= most_bytes:
        return encoded.decode()
    head, tail = encoded[: most_bytes // 2], encoded[-most_bytes // 2 :]
    return f"{head.decode(errors='ignore')} … {tail.decode(errors='ignore')}"
