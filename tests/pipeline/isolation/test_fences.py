import math
import os

from shoal.pipeline.isolation.fences import PIPE_BYTES, _Fences, split_at_fences
from shoal.pipeline.isolation.protocol import CURRENT, STARTED


def test_unread_output_stays_with_the_unit_that_wrote_it(monkeypatch):
    near, far = os.pipe()
    quiet_near, quiet_far = os.pipe()
    fences, marker = _Fences(), [-1, 0.0]
    with monkeypatch.context() as patch:
        patch.setattr(os, "dup", {1: far, 2: quiet_far}.get)
        fences.start(marker)
    for offset, text in enumerate([b"", b"one\n", b"", b"three"]):
        fences.put(marker, offset, 10.0 + offset)
        marker[CURRENT], marker[STARTED] = offset, 10.0 + offset
        os.write(far, text)
    assert fences.put([7, 70.0], 8, 80.0) == math.inf  # A run inside an item.
    fences.stop()
    pieces = list(split_at_fences(os.read(near, PIPE_BYTES), (4, 14.0)))
    assert pieces == [(b"one\n", (1, 11.0)), (b"three", (3, 13.0))]
    assert os.read(quiet_near, PIPE_BYTES) == b""
    os.close(near)
    os.close(quiet_near)
