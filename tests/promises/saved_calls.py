"""A loop of `shoal.Parallel`. The first release saved it: do not edit it."""

import numpy as np

import shoal
from shoal.pipeline import Incidental

TABLE = np.arange(300)
calls = Incidental(made=[])


def pick(table, n, scale=1):
    calls.made.append(n)
    return int(table[n]) * scale


def loop(folder):
    given = [shoal.delayed(pick)(TABLE, n) for n in range(3)]
    given += [shoal.delayed(pick)(TABLE, 3, scale=2), shoal.delayed(abs)(-7)]
    return shoal.Parallel(n_jobs=2, max_nbytes=1000, checkpoint=folder)(given)
