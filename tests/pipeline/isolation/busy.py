"""A script that makes and ends frames, code, generators and threads until its input closes."""

import ctypes
import random
import select
import sys
import threading


def recurse(depth):
    return recurse(depth - 1) + 1 if depth else 0


def generate(depth):
    yield from generate(depth - 1) if depth else range(20)


def fail(depth):
    try:
        return fail(depth - 1) if depth else 1 / 0
    finally:
        recurse(2)


def step(rng):
    kind, size = rng.randrange(6), rng.randrange(1, 40)
    if kind == 0:
        assert recurse(size * 20) == size * 20
    elif kind == 1:
        assert sum(generate(size)) == 190
    elif kind == 2:
        thread = threading.Thread(target=recurse, args=(size,))
        thread.start()
        thread.join()
    elif kind == 3:
        exec(compile(f"{chr(10) * size}recurse({size})", "<made>", "exec"))
    elif kind == 4:
        assert ctypes.PyDLL(None).usleep(size * 10) == 0
    else:
        try:
            fail(size)
        except ZeroDivisionError:
            return


def main():
    rng = random.Random(0)
    state = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThreadState_Get", ctypes.pythonapi))()
    print(state, flush=True)
    while not select.select([sys.stdin], [], [], 0)[0]:
        step(rng)


if __name__ == "__main__":
    main()
