import itertools
import json
import os
import pickle
import random
import threading
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from shoal import InputError, ItemError
from shoal.data import Dataset, combine, filtered, find_file, image_pairs, load_ahead, merge
from tests.support import assert_identical, wait_until


def noisy(key, rng):
    return {"key": key, "noise": rng.random(2)}


def patchy(key, rng):
    if key % 5 == 1:
        raise OSError(f"{key} is torn")
    return None if key % 7 == 3 else noisy(key, rng)


def readable(keys):
    return [key for key in keys if key % 5 != 1 and key % 7 != 3]


def keys_of(batches):
    return [batch.keys for batch in batches]


def draws(subset, epoch):
    subset.set_epoch(epoch)
    return [(item["key"], item["noise"][0]) for item in subset]


def test_a_split_follows_its_fold_and_not_the_listing_order():
    state = random.getstate(), np.random.get_state()[1].tolist()
    keys = [f"{n:03}" for n in range(103)]
    train, validation, test = Dataset(reversed(keys), noisy).split(fold=3)
    shuffled = tuple(np.array(keys)[np.random.default_rng(3).permutation(103)])
    assert (validation.keys, test.keys, train.keys) == (
        shuffled[:15],
        shuffled[15:30],
        shuffled[30:],
    )
    assert (train.train, test.train, test.name) == (True, False, "test")
    assert Dataset(keys, noisy).split(fold=4).test.keys != test.keys
    list(train.batches(8))
    assert (random.getstate(), np.random.get_state()[1].tolist()) == state


def test_a_group_split_fills_the_lightest_part():
    def groups(sizes, parts):
        keys = [(name, n) for name, size in sizes.items() for n in range(size)]
        split = Dataset(keys, noisy).split_by_group(lambda key: key[0], parts)
        assert sorted(key for part in split for key in part.keys) == sorted(keys)
        return ["".join(sorted({name for name, _ in part.keys})) for part in split]

    assert groups({"a": 30, "b": 45, "c": 22, "d": 14, "e": 9}, 2) == ["bd", "ace"]
    assert groups({"z": 1, "y": 1, "x": 1}, 2) == ["xz", "y"]


def test_orders_and_streams_by_epoch():
    dataset = Dataset(range(20), noisy)
    train, held_out = dataset.subset(train=True, repetitions=2), dataset.subset(repetitions=2)
    first, second = draws(train, 0), draws(train, 1)
    assert len(train) == 40 and Counter(key for key, _ in first) == dict.fromkeys(range(20), 2)
    assert len({noise for _, noise in first + second}) == 80
    assert [key for key, _ in first] != [key for key, _ in second] and draws(train, 0) == first
    assert draws(held_out, 0) == draws(held_out, 5)
    assert [key for key, _ in draws(held_out, 0)] == sorted([*range(20)] * 2)
    assert set(draws(dataset.subset([7, 3], train=True, repetitions=2), 0)) < set(first)
    assert not set(draws(dataset.subset(train=True, seed=1), 0)) & set(first)


def test_a_stream_is_the_same_in_every_process_and_release():
    assert (
        Dataset([("a", 1)], lambda key, rng: rng.integers(10**9)).get(("a", np.int8(1)))
        == 782036143
    )


def test_only_the_last_batch_is_short_and_training_drops_it():
    dataset = Dataset(range(20), patchy).tolerant()
    batches = dataset.subset().batches(4)
    good = readable(range(20))
    assert keys_of(batches) == [good[n : n + 4] for n in range(0, 13, 4)]
    assert [(x.key, x.reason) for x in batches.skipped[:2]] == [
        (1, "OSError: 1 is torn"),
        (3, "get returned None"),
    ]
    train = dataset.subset(train=True)
    assert [len(keys) for keys in keys_of(train.batches(4, epochs=2))] == [4] * 6
    assert [len(keys) for keys in keys_of(train.batches(4, drop_last=False))] == [4, 4, 4, 1]
    assert keys_of(dataset.subset(good[:4]).batches(2, epochs=2)) == [good[:2], good[2:4]] * 2
    assert keys_of(dataset.subset([]).batches(2)) == []
    assert dataset.subset()[1]["key"] == 2 and dataset.get(1) is None


def test_retries_have_new_streams_and_other_errors_are_not_swallowed():
    seen = []

    def get(key, rng):
        seen.append(rng.random())
        return {}[key] if key == "bug" else None

    dataset = Dataset(["none", "bug"], get)
    assert dataset.tolerant(retries=2).get("none") is None and len(set(seen)) == 3
    with pytest.raises(KeyError, match="While reading the key 'bug'"):
        dataset.tolerant(retries=2).get("bug")
    with pytest.raises(InputError, match="tolerant"):
        dataset.get("none")


def test_balancing_deals_complete_rounds_with_new_picks():
    parent = Dataset(range(30), noisy).subset(train=True, repetitions=2)
    labels = {key: "abc"[(key >= 3) + (key >= 10)] for key in range(30)}
    balanced = parent.balanced(labels)
    epochs = [[key for key, _ in draws(balanced, epoch)] for epoch in range(2)]
    for keys in epochs:
        assert "".join(map(labels.get, keys)) == "abc" * 6 and max(Counter(keys).values()) == 2
    assert set(epochs[0]) != set(epochs[1])
    assert len(balanced) == 18 and len(list(parent)) == 60


def test_a_combination_takes_equal_shares_until_the_shortest_ends():
    dataset = Dataset(range(100), patchy).tolerant()
    both = combine([dataset.subset(range(8)), dataset.subset(range(50, 100))])
    assert len(both) == 16 and [both[0]["key"], both[-1]["key"]] == [0, 57]
    assert keys_of(both.batches(4)) == [[0, 2, 50, 53], [4, 5, 54, 55], [7, 57]]


def test_sampling_and_merging():
    left, right = Dataset(["a", "b", "c"], str.upper), Dataset(["c", "d"], lambda key: None)
    samples = {left.sample(2, seed=seed).keys for seed in range(20)}
    assert samples == {("a", "b"), ("a", "c"), ("b", "c")}
    assert left.subset().sample(2, seed=4).keys == left.sample(2, seed=4).keys
    merged = merge([left, right.tolerant()], prefixes=["l/", "r/"])
    assert (merged.get("l/c"), merged.get("r/c")) == ("C", None)
    assert merged.keys == ("l/a", "l/b", "l/c", "r/c", "r/d")
    with pytest.raises(InputError, match="'c' is in datasets 0 and 1"):
        merge([left, right])


def test_filtering_on_the_workers_drops_neighbouring_keys(isolating):
    dataset = Dataset(range(30), patchy).tolerant()
    kept = filtered(dataset, lambda key, item: not 4 <= item["key"] <= 9).compute()
    assert list(kept.keys) == readable([*range(4), *range(10, 30)]) and len(dataset) == 30


def test_loading_ahead_equals_the_plain_loop(scheduler):
    subset = Dataset(range(40), patchy).tolerant().subset(train=True, seed=2)
    expected = []
    for epoch in range(2):
        subset.set_epoch(epoch)
        items = list(subset)
        for start in range(0, len(items) - 4, 5):
            data = {
                name: np.stack([x[name] for x in items[start : start + 5]]) for name in items[0]
            }
            expected.append((data["key"].tolist(), data))
    batches = load_ahead(subset, 5, epochs=2)
    assert_identical([tuple(batch) for batch in batches], expected)
    assert len(batches.skipped) == 2 * (40 - len(readable(range(40))))


@pytest.mark.parametrize("parts", [1, 2])
def test_every_position_resumes(parts):
    dataset = Dataset(range(30), patchy).tolerant()
    subsets = [dataset.subset(keys, train=True) for keys in (range(10), range(10, 30))]
    subset, how = combine(subsets[:parts]), {"epochs": 2, "drop_last": False}
    batches = subset.batches(2 * parts, **how)
    whole, positions = zip(*[(batch, batches.position) for batch in batches], strict=True)
    for done, position in enumerate(json.loads(json.dumps(positions)), 1):
        rest = load_ahead(subset, 2 * parts, position=position, scheduler="threads", **how)
        assert_identical(tuple(rest), whole[done:])
    assert batches.position == (2, *[0] * parts)


def test_a_failure_comes_after_the_batches_before_it():
    batches = load_ahead(Dataset([0, 2, 4, 5, 6], patchy).subset(), 2, scheduler="threads")
    assert keys_of(itertools.islice(batches, 2)) == [[0, 2], [4, 5]]
    with pytest.raises(ItemError, match="6 is torn"):
        next(batches)
    assert batches.position == (0, 4)


def test_loading_stays_a_bounded_way_ahead_and_ends_with_its_iterator():
    started, before = [], set(threading.enumerate())
    subset = Dataset(
        range(5000), lambda key: started.append(key) or np.zeros(1 << 20, "u1")
    ).subset()
    batches = load_ahead(subset, 2, epochs=None, scheduler="sync")
    next(batches)
    wait_until(lambda: len(started) > 50)
    ours = set(threading.enumerate()) - before
    del batches
    assert len(started) < 2500
    wait_until(lambda: not any(t.is_alive() for t in ours if "_conduct" in t.name))


DATASET = Dataset(range(6), noisy)
TRAIN = DATASET.subset(train=True)


def one_batch(*items):
    return next(Dataset(range(len(items)), items.__getitem__).subset().batches(9))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Dataset([1, 2, 1], noisy), "1 is given twice"),
        (lambda: Dataset([0.5], noisy), "A key must be"),
        (lambda: DATASET.split(validation=50, test=50), "100%"),
        (lambda: DATASET.split(validation=0.15), "whole number"),
        (lambda: DATASET.split_by_group({0: "a"}, 1), "no group for the key 1"),
        (lambda: DATASET.split_by_group(bool, 3), "2 groups"),
        (lambda: DATASET.subset([9]), "no key 9"),
        (lambda: DATASET.sample(7), "7 of 6"),
        (lambda: DATASET.subset().balanced(bool), "training"),
        (lambda: TRAIN.balanced(bool, classes=[0, 1, 2]), "no key of the class 2"),
        (lambda: combine([TRAIN, DATASET.subset()]), "all for training"),
        (lambda: combine([TRAIN, TRAIN]).batches(3), "multiple of 2"),
        (lambda: TRAIN.batches(7), "too few"),
        (lambda: TRAIN.batches(2, position=(0, 7)), "has 6 items"),
        (lambda: next(DATASET.subset([]).batches(2, epochs=None)), "no batch"),
        (lambda: load_ahead(DATASET, 2), "subset"),
        (lambda: load_ahead(TRAIN, 2, checkpoint="c"), "checkpoint"),
        (lambda: one_batch({"x": [1]}, {"x": [1, 2]}), r"'x' has shape \(2,\) for 1"),
        (lambda: one_batch({"x": 1}, {"x": 1, "y": 1}), "fields"),
        (
            lambda: one_batch((1, 2), (1, "two")),
            "Part 1 .*int64 in the item 0 and <U3 in the item 1",
        ),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_images_and_labels_get_the_same_crop_and_flip(tmp_path, cluster, monkeypatch):
    monkeypatch.chdir(tmp_path)  # A path seeds its draws, so it must be the same in every run.
    rng = np.random.default_rng(0)
    labels = rng.choice(np.array([0, 7, 200], "u1"), (6, 8, 10))
    for n, label in enumerate(labels):
        Image.fromarray(np.dstack([label, label, label * 0 + n])).save(tmp_path / f"i{n}.png")
        Image.fromarray(label).convert("P").save(tmp_path / f"l{n}.png")
    patterns = "i*.png", "l*.png"
    train = image_pairs(*patterns, crop=(5, 6), flip=True).subset(train=True, repetitions=4)
    batches = list(load_ahead(pickle.loads(pickle.dumps(train)), 8, scheduler=cluster))
    assert_identical(batches, list(train.batches(8)))
    places = set()
    for _, data in batches:
        assert_identical(data["image"][..., 0], data["label"])
        for image in data["image"]:
            windows = np.lib.stride_tricks.sliding_window_view(labels[image[0, 0, 2]], (5, 6))
            for step in (1, -1):
                found = np.argwhere((windows == image[:, ::step, 0]).all(axis=(2, 3)))
                places |= {(step, *place) for place in found.tolist()}
    assert [len(set(column)) for column in zip(*places, strict=True)] == [2, 4, 5]

    resized = image_pairs(*patterns, resize=(16, 20)).subset()[0]
    assert_identical(resized["label"], labels[0].repeat(2, 0).repeat(2, 1))
    Image.fromarray(labels[0].T).save(tmp_path / "l1.png")
    (tmp_path / "i2.png").write_bytes((tmp_path / "i2.png").read_bytes()[:80])
    dataset = image_pairs(*patterns).tolerant()
    assert dataset.get(dataset.keys[2]) is None
    for content, cause in [
        (b"P5 90000 90000 255 ", "decompression bomb"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 10 8\n%%EndComments\n", "is not run"),
    ]:
        (tmp_path / "i3.png").write_bytes(content)
        with pytest.raises(OSError, match=rf"i3\.png as an image.*{cause}"):
            image_pairs(*patterns).subset()[3]
    with pytest.raises(InputError, match=r"i1\.png is 8 by 10.*l1\.png is 10 by 8"):
        dataset.get(dataset.keys[1])
    with pytest.raises(InputError, match="6 images but 1 labels"):
        image_pairs(patterns[0], tmp_path / "l0.png")


def test_finding_a_file(tmp_path, monkeypatch):
    for name in ("here/a", "one/a", "one/b", "two/b", "two/c"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    monkeypatch.chdir(tmp_path / "here")
    folders = [str(tmp_path / "one"), "", " ", str(tmp_path / "two")]
    monkeypatch.setenv("DATA_PATH", os.pathsep.join(folders))
    assert [find_file(name).parent.name for name in "abc"] == ["here", "one", "two"]
    assert find_file("b", folders[3]) == tmp_path / "two/b" and find_file("/no") == Path("/no")
    with pytest.raises(InputError, match=r"tried: [^,]*here, [^,]*one, [^,]*two\.$"):
        find_file("d")


def test_a_batch_keeps_large_integers_and_names_a_ragged_item():
    hashes = [2**63 + 1, 1]
    assert next(Dataset(range(2), hashes.__getitem__).subset().batches(2)).data.tolist() == hashes
    with pytest.raises(InputError, match="ragged list for 'a'"):
        next(Dataset(["a"], lambda key: [np.zeros(2), 1]).subset().batches(1))


def test_a_missing_class_or_group_is_refused():
    dataset, names = Dataset(range(3), str), np.array([1, 1, np.nan])
    with pytest.raises(InputError, match="nan cannot be the label of the key 2"):
        dataset.subset(train=True).balanced(names.__getitem__)
    with pytest.raises(InputError, match="nan cannot be the group of the key 2"):
        dataset.split_by_group(dict(enumerate(names)), 2)


def test_images_meet_their_own_labels_and_keep_sixteen_bits(tmp_path):
    from PIL import Image

    for number in (1, 2, 10):
        Image.fromarray(np.full((2, 2), 1000 * number, ">u2")).save(tmp_path / f"{number}.tif")
        Image.new("L", (2, 2), number).save(tmp_path / f"{number}_mask.png")
    pairs = image_pairs(f"{tmp_path}/*.tif", f"{tmp_path}/*.png").subset()
    found = [(item["image"][0, 0], item["label"][0, 0]) for item in pairs]
    assert found == [(1000, 1), (10000, 10), (2000, 2)]
