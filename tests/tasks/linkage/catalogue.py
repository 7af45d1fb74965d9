"""Two shops' lists of products that come in series, whose members differ in little but a code."""

import numpy as np
import pandas as pd

BRANDS = ["Epson", "Belkin", "Draper", "Targus", "Kodak", "Denon", "Garmin", "Haier"]


def shops(series=150, share=0.5, seed=0):
    """Return both tables, and each one's products by row. A `share` of them is in both."""
    rng = np.random.default_rng(seed)
    words = ["".join(rng.choice([*"abdeiklmnoprstu"], 6)) for _ in range(120)]
    products = []
    for _ in range(series):
        brand, name = rng.choice(BRANDS), rng.choice(words, 5, replace=False).tolist()
        stem, first = "".join(rng.choice([*"BCDELPSX"], 4)), rng.integers(10, 900)
        products += [(brand, name, stem, first + n, rng.lognormal(4, 1)) for n in range(4)]
    draws = rng.random(len(products))
    kept = [np.flatnonzero(x) for x in (draws > (1 - share) / 2, draws < (1 + share) / 2)]

    def ours(brand, name, stem, number, price):
        return {"title": f"{brand} {' '.join(name)} {stem}{number}", "price": f"${price:.2f}"}

    def theirs(brand, name, stem, number, price):
        some = rng.permutation([*name[: rng.integers(3, 6)], rng.choice(words)])
        title = f"{stem.lower()}-{number} {' '.join(some)}"
        return {"title": title, "maker": brand, "price": f"{price * rng.uniform(0.7, 1.3):.2f} usd"}

    sides = zip((ours, theirs), kept, strict=True)
    tables = [pd.DataFrame(write(*products[at]) for at in rows) for write, rows in sides]
    return tables, [pd.Series(rows) for rows in kept]
