import gzip
import os
import random
import zipfile
from contextlib import suppress

import dask.config
import h5py
import numpy as np
import pandas as pd
import pytest

import shoal
from shoal.tasks.distances import Features, dtw, read_items
from shoal.tasks.distances._dtw import job as dtw_job
from shoal.tasks.distances.io.arrays import Reader
from tests.tasks.distances.samples import corpus, write_h5features
from tests.tasks.graphs.io.test_fuzz import ROUNDS, damaged


def table(*rows):
    return pd.DataFrame(rows, columns=["file", "onset", "offset"])


def in_a_folder(folder, arrays, order="C"):
    (folder / "inner").mkdir(parents=True)
    for n, (name, array) in enumerate(arrays.items()):
        np.save(folder / ("inner" if n else "") / name, np.asarray(array, order=order))
    return folder


def archived(path, arrays, save=np.savez):
    save(path, **arrays)
    return path


def with_their_times(folder, features, times):
    for name in features:
        np.savez(folder / name, features=features[name], time=times[name])
    return Features(folder)


def in_two_files(folder, features, times):
    first = write_h5features(folder / "a.h5", {"s1": features.pop("s1")}, times, "deep/down")
    return Features([first, write_h5features(folder / "b.h5", features, times, version="1.0")])


def with_spans(folder, features, times):
    spans = {name: np.add.outer(own, [-0.04, 0.04]) for name, own in times.items()}
    return Features(write_h5features(folder / "f.h5", features, spans))


SOURCES = {
    "dict": lambda at, f, t: Features(f, rate=10),
    "dict with times": lambda at, f, t: Features(f, times=t),
    "npz": lambda at, f, t: Features(archived(at / "f.npz", f), rate=10),
    "compressed": lambda at, f, t: Features(
        archived(at / "f.npz", f, np.savez_compressed), rate=10
    ),
    "folder": lambda at, f, t: Features(in_a_folder(at / "f", f), times=in_a_folder(at / "t", t)),
    "fortran": lambda at, f, t: Features(in_a_folder(at, f, "F"), rate=10),
    "big-endian": lambda at, f, t: Features(
        in_a_folder(at, {name: own.astype(">f8") for name, own in f.items()}), rate=10
    ),
    "npz with times": with_their_times,
    "two h5features": in_two_files,
    "begin and end": with_spans,
}


@pytest.mark.parametrize("source", SOURCES)
def test_every_source_gives_the_same_items(source, tmp_path):
    items, features, parts = corpus(20)
    times = {name: (np.arange(len(own)) + 0.5) / 10 for name, own in features.items()}
    cut = SOURCES[source](tmp_path, features, times).cut(items)
    assert [each.tolist() for each in cut] == [part.tolist() for part in parts]
    assert (dtw(cut).compute() == dtw(parts).compute()).all()


def test_both_ends_are_included_despite_rounding():
    frames = Features({"f": np.arange(5000)}, rate=50)
    assert frames.cut(table(("f", 0.01, 0.05)))[0].ravel().tolist() == [0, 1, 2]
    assert frames.cut(table(("f", 0.01, 0.05)), drop_last=True)[0].ravel().tolist() == [0, 1]
    moments = [float(f"{n * 2 + 1}e-2") for n in range(5000)]
    each_frame = frames.cut(table(*(("f", moment, moment) for moment in moments)))
    assert (each_frame.starts == np.arange(5000)).all() and (each_frame.lengths == 1).all()
    assert frames.cut(table(("f", -1, 1e300), ("f", 200, 300))).lengths.tolist() == [5000, 0]


def test_times_in_32_bits_meet_their_items_ends():
    frames = Features({"f": np.arange(4)}, times={"f": np.float32([0.1, 0.3, 0.7, 0.9])})
    assert frames.cut(table(("f", 0.7, 0.7), ("f", 0.1, 0.3))).lengths.tolist() == [1, 2]


def test_a_missing_file_is_named_before_any_work(tmp_path):
    (tmp_path / "a.item").write_text("#file onset offset #phone\n007 0 1 a\n")
    with pytest.raises(shoal.InputError, match=r"lack: '007'.*such as '7'"):
        Features({"1": np.ones(3), "7": np.ones(3)}, rate=1).cut(tmp_path / "a.item")


def test_a_file_in_two_feature_sets_is_named(tmp_path):
    paths = [archived(tmp_path / name, {"s1": np.ones(2)}) for name in ("a.npz", "b.npz")]
    with pytest.raises(shoal.InputError, match=r"'s1' has features in both .*a.npz and .*b.npz"):
        Features(paths)


def test_a_file_in_a_subfolder_goes_by_its_path_or_its_name(tmp_path):
    frames = Features(in_a_folder(tmp_path, {"a": [1], "b": [2]}), rate=1)
    assert [own.item() for own in frames.cut(table(("b", 0, 1), ("inner/b", 0, 1)))] == [2, 2]
    np.save(tmp_path / "b", [3])
    with pytest.raises(shoal.InputError, match="'b' has features in both"):
        Features(tmp_path, rate=1).cut(table(("b", 0, 1)))


def test_many_items_on_disk_are_read_in_child_processes(tmp_path, monkeypatch):
    def refuse(*arguments):
        raise AssertionError("read on a thread")

    monkeypatch.setattr(dtw_job, "_MANY_ITEMS", 2)
    monkeypatch.setattr(Reader, "rows_of", refuse)
    path = write_h5features(tmp_path / "f.h5", {"a": [[1]], "b": [[4]]}, {"a": [0], "b": [0]})
    assert dtw(path, [(0, 1)], metric="euclidean").compute(scheduler="processes") == 3


def test_an_empty_item_is_named_with_its_times():
    cut = Features({"f": np.ones(9)}, rate=10).cut(table(("f", 0, 0.5), ("f", 0.21, 0.24)))
    with pytest.raises(
        shoal.InputError, match=r"item 1 \(file 'f', 0.21 to 0.24 s\) has no frames"
    ):
        dtw(cut, [(0, 1)])


def test_a_group_is_chosen_by_name(tmp_path):
    for group, value in (("mfcc", 1), ("plp", 2)):
        write_h5features(tmp_path / "f.h5", {"f": np.full((1, 1), value)}, {"f": [0]}, group)
    assert Features(tmp_path / "f.h5", group="/plp/")._whole()[0] == 2
    with pytest.raises(shoal.InputError, match="from 'mfcc', 'plp'"):
        Features(tmp_path / "f.h5")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "have no times"),
        ({"rate": 0}, "rate must be"),
        ({"rate": 1, "times": {}}, "not both"),
        ({"times": {"f": [0, 1]}}, "3 frames, and times of the shape"),
        ({"times": {"f": [0, 2, 1]}}, "rising order"),
    ],
)
def test_unusable_times_are_refused(options, message):
    with pytest.raises(shoal.InputError, match=message):
        Features({"f": np.ones(3)}, **options).cut(table(("f", 0, 1)))


def test_damaged_files_are_refused(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}]))
    np.save(tmp_path / "short.npy", np.ones(99))
    os.truncate(tmp_path / "short.npy", 200)
    (tmp_path / "text").write_text("hello")
    (tmp_path / "empty").mkdir()
    zipfile.ZipFile(tmp_path / "none.npz", "w").close()
    h5py.File(tmp_path / "blank.h5", "w").close()
    write_h5features(tmp_path / "index.h5", {"f": np.ones((2, 1))}, {"f": [0, 1]})
    with h5py.File(tmp_path / "index.h5", "a") as file:
        file["features/index"][0] = 2
    for name, message in {
        "objects.npy": "not unpickled",
        "short.npy": "too short",
        "text": "not an HDF5 file",
        "empty": "holds no .npy",
        "none.npz": "no recording",
        "blank.h5": "no group",
        "index.h5": "index does not fit",
        "absent": "no such file",
    }.items():
        with pytest.raises(shoal.InputError, match=message):
            Features(tmp_path / name)


def test_only_the_items_that_are_needed_are_read(tmp_path, monkeypatch):
    np.save(tmp_path / "f.npy", np.ones((100_000, 4), np.float32))
    cut = Features(tmp_path, rate=1).cut(
        table(("f", 0, 5), ("f", 40_000, 60_000), ("f", 90_000, 90_003))
    )
    read, frombuffer = [], np.frombuffer
    monkeypatch.setattr(np, "frombuffer", lambda b, *a: read.append(len(b)) or frombuffer(b, *a))
    job = dtw(cut, [(0, 2)])
    assert read == []
    job.compute()
    assert read == [5 * 16, 3 * 16]


def test_changed_features_are_noticed(tmp_path):
    path = archived(tmp_path / "f.npz", {"a": np.ones(2), "b": np.ones(3)})
    job = dtw(path, metric="euclidean")
    job.compute(checkpoint=tmp_path / "run")
    archived(path, {"a": np.zeros(2), "b": np.ones(3)})
    os.utime(path, (1, 1))
    with pytest.raises(shoal.ItemError, match="has changed"):
        job.compute()
    with pytest.raises(shoal.CheckpointError):
        dtw(path, metric="euclidean").compute(checkpoint=tmp_path / "run")


@pytest.mark.parametrize(
    "content",
    [
        b'#file onset offset #phone speaker\n007 0.5 1 NA "a\n8 1 2e0 @ 01\n',
        b'\xef\xbb\xbf#file\tonset offset #phone speaker \r\n\r\n007\t0.5   1 NA "a\r\n 8 1 2 @ 01',
        gzip.compress(b'File,onset,offset,phone,speaker\n007,0.5,1,NA,"""a"\n8,1,2,@,01\n'),
    ],
    ids=["plain", "ragged", "csv"],
)
def test_ids_and_labels_stay_text(content, tmp_path):
    (tmp_path / "a.item").write_bytes(content)
    items = read_items(tmp_path / "a.item")
    assert list(items) == ["file", "onset", "offset", "phone", "speaker"]
    assert items.values.tolist() == [["007", 0.5, 1, "NA", '"a'], ["8", 1, 2, "@", "01"]]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("f 0 1 a\nf 1 2\n", "line 3: it has 3 fields"),
        ("f 0 one a\n", "'one' is not a number"),
        ("f 0 NA a\n", "row 1: the item lacks its onset or its offset"),
        ("f 0 1 a\nf 2 1 a\n", "row 2: the item ends before it begins"),
        ("", "lists no items"),
    ],
)
def test_a_bad_item_is_named(lines, message, tmp_path):
    (tmp_path / "a.item").write_text("#file onset offset #phone\n" + lines)
    with pytest.raises(shoal.InputError, match=message):
        read_items(tmp_path / "a.item")


def test_items_in_a_workbook_or_with_settings(tmp_path):
    wanted = [["007", 0.5, 1, "NA"]]
    names = ["#file", "Onset", "Offset", "#phone"]
    pd.DataFrame(wanted, columns=names).to_excel(tmp_path / "a.xlsx", index=False)
    assert read_items(tmp_path / "a.xlsx").values.tolist() == wanted
    for content, settings in [
        ("f 1 2 old\n#file onset offset #phone\n007 0.5 1 NA", {"shoal.tables.skip-rows": 1}),
        ("#file~onset~offset~#phone\n007~0,5~1~NA", {"shoal.tables.delimiter": "~"}),
    ]:
        (tmp_path / "a.item").write_text(content)
        with dask.config.set(settings):
            assert read_items(tmp_path / "a.item").values.tolist() == wanted


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("gap", [" ", "\t"])
def test_a_damaged_item_file_gives_sound_items_or_an_error(gap, tmp_path):
    content = "#file onset offset #phone who\nf 0 1 a s1\nf 1 2.5 b s2\n".replace(" ", gap)
    rng = random.Random(0)
    for _ in range(ROUNDS):
        (tmp_path / "a.item").write_bytes(damaged(content.encode(), rng))
        with suppress(shoal.InputError):
            items = read_items(tmp_path / "a.item")
            assert (items["onset"] <= items["offset"]).all()


def test_a_preamble_is_skipped_but_no_item_with_it(tmp_path):
    path, rest = tmp_path / "a.item", "#file onset offset #phone\nf 0 1 a\n"
    path.write_text("Made from 12 talks\n# f 1 2 b\n" + rest)
    assert len(read_items(path)) == 1
    path.write_text("007 0.5 1.5 b\n" + rest)  # As `sort` leaves it.
    with pytest.raises(shoal.InputError, match="line 1: an item is above the header"):
        read_items(path)


def test_a_label_with_a_space_does_not_fill_in_for_a_missing_one(tmp_path):
    (tmp_path / "a.item").write_text("#file\tonset\toffset\t#word\twho\nf\t0\t1\tice cream\t\n")
    items = read_items(tmp_path / "a.item")
    assert items["word"].item() == "ice cream" and items["who"].isna().item()
