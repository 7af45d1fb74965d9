"""Bytes for Arrow's readers."""

import pyarrow as pa


def arrow_copy(content: bytes) -> pa.Buffer:
    """Copy bytes into Arrow's own memory.

    Its threads may let go of their input late. If that is Python's, and Python is exiting by then,
    the process aborts (GH-33975).
    """
    buffer = pa.allocate_buffer(len(content))
    pa.FixedSizeBufferWriter(buffer).write(content)
    return buffer
