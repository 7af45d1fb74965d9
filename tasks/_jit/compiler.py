"""A process that runs each warm-up named on its input, and answers when it has.

Its argument is the pipe by which it dies with its parent.
"""

import gc
import pkgutil
import sys

from shoal.cluster.parent_death import die_with_parent

DONE = "warmed up"

if __name__ == "__main__":
    die_with_parent(int(sys.argv[1]))
    gc.disable()  # Looking for garbage would take a fifth of the imports' time.
    for name in sys.stdin:
        pkgutil.resolve_name(name.strip())()
        print(DONE, flush=True)
        gc.collect()
