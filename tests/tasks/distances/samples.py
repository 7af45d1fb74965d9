"""Small inputs, made from a seed."""

import h5py
import numpy as np
import pandas as pd


def sequences(count, dim=3, longest=7, dtype=np.float64, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.normal(size=(n, dim)).astype(dtype) for n in rng.integers(1, longest + 1, count)]


def corpus(count=40, seed=0, dim=3):
    """Return items, and features at 10 frames a second, in which phones differ a little."""
    rng = np.random.default_rng(seed)
    labels = {"phone": list("abc"), "speaker": ["s1", "s2", "s3"], "room": ["NA", "007"]}
    items = pd.DataFrame({name: rng.choice(values, count) for name, values in labels.items()})
    parts = sequences(count, dim, longest=4, seed=seed)
    for part, phone in zip(parts, items["phone"], strict=True):
        part[:, "abc".index(phone)] += 1
    ends = pd.Series(map(len, parts)).groupby(items["speaker"]).cumsum()
    items = items.assign(file=items["speaker"], offset=ends / 10)
    items["onset"] = (ends - [len(part) for part in parts]) / 10
    features = {
        name: np.concatenate([parts[n] for n in rows.index]) for name, rows in items.groupby("file")
    }
    return items, features, parts


def write_h5features(path, features, times, group="features", version="1.1"):
    keys = ("labels", "items", "index") if version == "1.1" else ("times", "files", "file_index")
    index = np.cumsum([len(frames) for frames in features.values()]) - 1
    with h5py.File(path, "a") as file:
        own = file.create_group(group)
        own.attrs.update(version=version, format="dense")
        own["features"] = np.concatenate(list(features.values()))
        own[keys[0]] = np.concatenate([times[name] for name in features])
        own[keys[1]], own[keys[2]] = [name.encode() for name in features], index
    return path


def write_task(path, files=(b"f", b"f", b"g"), label="b", kind=b"(lp0\nVfile\np1\na."):
    """Write the smallest task of ABXpy: items 0 and 1 are `a`, and item 2 has the other label."""
    files = np.array(files)
    fields = [
        ("index", "i8"),
        ("values_block_0", "f8", (2,)),
        ("values_block_1", files.dtype, (1,)),
    ]
    rows = [(n, (n + 1, n), (name,)) for n, name in enumerate(files)]
    with h5py.File(path, "w") as file:
        file["bys"] = ["all"]
        file["feat_dbs/all/table"] = np.array(rows, fields)
        file["feat_dbs/all/table"].attrs.update(
            values_block_0_kind=np.bytes_(b"(lp0\nVoffset\np1\naVonset\np2\na."),
            values_block_1_kind=np.bytes_(kind),
        )
        file["unique_pairs/data"] = np.int8([[1], [2], [100], [102]])
        file["unique_pairs"].attrs["all"] = [100, 0, 4]
        file["triplets/data"] = np.int8([[1, 2, 0], [0, 2, 1]])
        file["triplets/by_index"] = np.int8([[0, 2]])
        regressors = file.create_group("regressors/all")
        regressors["indexed_datasets"] = ["p_1", "p_2"]
        regressors["indexed_data"] = np.uint8([[0, 1], [0, 1]])
        regressors["indexes/p_1"] = regressors["indexes/p_2"] = ["a", label]
    return path
