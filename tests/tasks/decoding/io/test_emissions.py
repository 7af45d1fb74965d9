from types import SimpleNamespace

import numpy as np
import pytest

from shoal import Failure, InputError, ItemError
from shoal.tasks import decoding
from tests.tasks.decoding.oracles import spoken

LABELS = ["_", "A", "B"]
AAB, BA = spoken("A_AB_", LABELS, 0.8), spoken("BBAA_", LABELS, 0.8)


def named_texts(emissions):
    found = decoding.ctc(emissions, LABELS).compute(scheduler="sync")
    return [(each.id, each.text) for each in found]


@pytest.mark.parametrize("beam_width", [1, 100])
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", ">f4", np.longdouble])
def test_probabilities_and_logits_agree(dtype, beam_width):
    shifts = np.array([[5], [-7], [0], [20], [1]])
    forms = [AAB, np.log(AAB), np.log(AAB) + 9, np.log(AAB) + shifts]
    job = decoding.ctc([form.astype(dtype) for form in forms], LABELS, beam_width=beam_width)
    found = job.compute(scheduler="sync")
    assert [each.text for each in found] == ["AAB"] * 4
    assert [each.score for each in found] == pytest.approx([found[0].score] * 4, abs=0.02)


class Tensor:
    """Like a PyTorch tensor that needs its gradient: NumPy cannot convert it as it is."""

    shape = AAB.shape

    def detach(self):
        return self

    cpu = detach

    def float(self):
        return AAB


def test_forms_in_memory(texts):
    with np.errstate(divide="ignore"):
        certain = np.log(AAB.round())
    strided = np.repeat(AAB, 2, axis=1)[:, ::2]
    forms = [strided, np.asfortranarray(AAB), AAB.tolist(), AAB[None], Tensor(), certain]
    assert texts(forms, LABELS) == ["AAB"] * len(forms)
    assert named_texts({"x": AAB, "y": BA}) == [("x", "AAB"), ("y", "BA")]
    assert named_texts(np.stack([AAB, BA])) == [(0, "AAB"), (1, "BA")]
    assert named_texts(AAB) == [(0, "AAB")]
    assert texts([], LABELS) == []
    assert texts([AAB[:0]], LABELS) == texts([AAB[:0]], LABELS, beam_width=1) == [""]


@pytest.mark.parametrize("filler", [-100, 0, -np.inf])
@pytest.mark.parametrize("frames", [AAB, np.log(AAB)])
def test_padding_is_dropped(frames, filler, texts):
    assert texts([np.vstack([frames, np.full((20, 3), filler)])], LABELS) == ["AAB"]


@pytest.mark.parametrize("beam_width", [1, 100])
@pytest.mark.parametrize("frames", [AAB, np.log(AAB)])
def test_rows_of_minus_100_are_padding_anywhere(frames, beam_width):
    padded = np.insert(frames, [0, 0, 3], -100, axis=0)
    job = decoding.ctc([frames, padded], LABELS, beam_width=beam_width, word_times=True)
    plain, found = job.compute(scheduler="sync")
    assert (found.text, found.score) == (plain.text, plain.score)
    assert found.words == (plain.words[0]._replace(start=2, end=7),)


def test_a_batch_in_a_file_is_read_by_rows_and_may_bring_its_lengths(tmp_path, texts):
    batch = np.stack([AAB, BA])
    np.savez(tmp_path / "batch.npz", lengths=[5, 2], logits=batch)
    assert named_texts(tmp_path / "batch.npz") == [(0, "AAB"), (1, "B")]
    np.save(tmp_path / "batch.npy", batch)
    assert texts(tmp_path / "batch.npy", LABELS, lengths=[1, 5]) == ["A", "BA"]
    job = decoding.ctc(tmp_path / "batch.npy", LABELS)
    np.save(tmp_path / "batch.npy", batch[::-1])  # Only a worker that reads it can see this.
    assert [each.text for each in job.compute(scheduler="sync")] == ["BA", "AAB"]


def test_a_models_output_object(texts):
    assert texts(SimpleNamespace(logits=np.stack([AAB, BA])), LABELS) == ["AAB", "BA"]


def test_lengths_cut_a_batch(texts):
    batch = np.stack([AAB, BA])
    batch[1, 2:] = np.nan
    assert texts(batch, LABELS, lengths=np.array([5, 2])) == ["AAB", "B"]
    for lengths in ([5], [5, 6], [5, -1], [1.0, 0.4]):
        with pytest.raises(InputError, match="length"):
            decoding.ctc(batch, LABELS, lengths=lengths)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_archives(save, tmp_path):
    save(tmp_path / "all.npz", y=np.asfortranarray(AAB), x=BA.astype(">f2")[None], z=AAB[:0])
    assert named_texts(tmp_path / "all.npz") == [("y", "AAB"), ("x", "BA"), ("z", "")]
    save(tmp_path / "batch.npz", logits=np.stack([AAB, BA]))
    assert named_texts(str(tmp_path / "batch.npz")) == [(0, "AAB"), (1, "BA")]


def test_folders(tmp_path):
    np.save(tmp_path / "10.npy", AAB)
    np.save(tmp_path / "9.npy", BA)
    (tmp_path / "._9.npy").write_bytes(b"left by macOS")
    assert named_texts(tmp_path) == [("9", "BA"), ("10", "AAB")]
    assert named_texts(tmp_path / "9.npy") == [("9", "BA")]
    (tmp_path / "more").mkdir()
    with pytest.raises(InputError, match=r"no \.npy file"):
        named_texts(tmp_path / "more")
    np.save(tmp_path / "more" / "9.npy", BA)
    with pytest.raises(InputError, match="Two utterances are named '9'"):
        named_texts(tmp_path)


def with_frame(value):
    frames = AAB.copy()
    frames[2] = value
    return frames


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (with_frame([0, np.nan, 0]), "NaN in frame 2"),
        (with_frame([0, np.inf, 0]), r"\+inf in frame 2"),
        (with_frame([0, -np.nan, 0]).astype("f2"), "NaN in frame 2"),
        (with_frame([0, np.inf, -np.inf]).astype("f2"), r"\+inf in frame 2"),
        (AAB.T, "transpose"),
        (AAB[:, :2], r"\(5, 2\), but 3 labels"),
        (np.ones((5, 4)), "set blank to 3"),
        (AAB[0], "shape"),
        (np.stack([AAB, AAB]), "shape"),
        (AAB.astype(complex), "real numbers"),
        ([[1, 0, 0], [1]], "rectangular"),
    ],
)
def test_bad_utterance_is_named_before_the_work(bad, message):
    with pytest.raises(InputError, match=f"'second'.*{message}"):
        decoding.ctc({"first": AAB, "second": bad}, LABELS)


def test_missing_blank_is_explained():
    with pytest.raises(InputError, match="name it with blank"):
        decoding.ctc([AAB], ["x", "A", "B"])


@pytest.mark.parametrize("beam_width", [1, 100])
@pytest.mark.parametrize("value", [np.nan, [0, -np.nan, -1], [0.5, -np.nan, 0], np.inf, -np.inf, 0])
def test_bad_utterance_in_a_file_fails_alone(value, beam_width, tmp_path):
    np.savez(tmp_path / "all.npz", first=AAB, second=with_frame(value), third=BA)
    job = decoding.ctc(tmp_path / "all.npz", LABELS, beam_width=beam_width)
    first, second, third = job.compute(scheduler="sync", errors="collect")
    assert (first.text, third.text) == ("AAB", "BA")
    assert isinstance(second, Failure)
    with pytest.raises(ItemError, match=r"'second'.*frame 2") as caught:
        job.compute(scheduler="sync")
    assert isinstance(caught.value.__cause__, InputError)


def test_pickled_arrays_are_refused(tmp_path):
    np.savez(tmp_path / "all.npz", ragged=np.array([AAB, BA[:2]], dtype=object))
    with pytest.raises(InputError, match=r"'ragged'.*Python objects"):
        decoding.ctc(tmp_path / "all.npz", LABELS)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_damaged_archives_are_never_misread(save, tmp_path, texts):
    path = tmp_path / "all.npz"
    save(path, only=AAB)
    content, refused = path.read_bytes(), 0
    for position in range(0, len(content), 3):
        flipped = bytearray(content)
        flipped[position] ^= 0x55
        for damaged in (flipped, content[:position]):
            path.write_bytes(damaged)
            try:
                assert texts(path, LABELS) == ["AAB"]
            except (InputError, ItemError) as error:
                assert isinstance(error.__cause__ or error, InputError)
                refused += 1
    assert refused > len(content) / 2


def test_file_that_changes_after_planning_is_noticed(tmp_path):
    np.save(tmp_path / "a.npy", AAB)
    job = decoding.ctc(tmp_path, LABELS)
    np.save(tmp_path / "a.npy", np.tile(BA, (4, 1)).astype("f4"))
    with pytest.raises(ItemError, match="has changed"):
        job.compute(scheduler="sync")


@pytest.mark.parametrize("linear", [True, False])
def test_a_frames_chances_do_not_depend_on_where_they_lie_in_memory(linear):
    from shoal.tasks._jit import frozen
    from shoal.tasks.decoding._ctc.kernels.frames import weigh

    for width in (4, 13, 32):
        found, memory = set(), np.random.default_rng(width).random(2000, np.float32)
        frames = frozen(memory[:width].reshape(1, width))
        for start in (width, width + 8, 1000):
            chances = memory[start : start + width]
            found.add((weigh(frames, 0, linear, chances), chances.tobytes()))
        assert len(found) == 1
