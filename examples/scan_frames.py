"""Turn scans into a table for a classifier: a CSV row of pixels for each scan.

    python examples/scan_frames.py 'scans/*.tif' OUT.csv PREVIEWS

A scan is a TIFF with a page for each frame. Its first 30 frames are shrunk to 16 x 16, scaled to
0-255 and flattened. Each is also written to the folder PREVIEWS, to be checked by eye. The example
needs Pillow.

Rows are in the order of the files. If a scan fails, an older table is left as it was.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

import shoal
import shoal.data

FRAMES, SIDE = 30, 16


def scan_row(path: str, number: int, previews: Path) -> tuple[list, list[Path]]:
    """Return a scan's row, and the previews that were written."""
    row, written = [path], []
    with Image.open(path) as scan:
        if scan.n_frames < FRAMES:
            raise ValueError(f"it has {scan.n_frames} frames, and {FRAMES} are needed")
        for frame in range(FRAMES):
            scan.seek(frame)
            small = np.asarray(scan.convert("F").resize((SIDE, SIDE), Image.Resampling.BOX))
            small = small.clip(0)
            pixels = np.rint(small / (small.max() or 1) * 255).astype(np.uint8)  # It may be black.
            row += pixels.ravel().tolist()
            # Numbered, because scans in different folders often have one name.
            written.append(previews / f"{number:05}-{Path(path).stem}-{frame:02}.png")
            Image.fromarray(pixels).save(written[-1])
    return row, written


def main(pattern: str, out: str, previews: str) -> None:
    scans = shoal.files(pattern)
    Path(previews).mkdir(parents=True, exist_ok=True)
    shared = {"previews": Path(previews)}
    job = shoal.map(scan_row, scans, range(len(scans)), shared=shared, cost=scans.sizes)
    pixels = [f"frame{frame}_{pixel}" for frame in range(FRAMES) for pixel in range(SIDE * SIDE)]
    done = shoal.data.write_rows(job, out, columns=["scan", *pixels], side_outputs=True)
    print(f"Wrote {done.rows} rows to {out}, and {len(done.side_outputs)} previews.")


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) == 4 else __doc__)
