import json
import pickle

import numpy as np
import pytest

import shoal
from shoal.tasks.factors import ALS


@pytest.mark.parametrize("name", ["model", "labelled"])
def test_a_saved_model_is_the_same_model(name, request, tmp_path):
    saved = request.getfixturevalue(name)
    saved.save(tmp_path / "model")
    loaded = ALS.load(tmp_path / "model")
    assert (loaded.get_params(), loaded.loss_) == (saved.get_params(), saved.loss_)
    pairs = [(m.user_factors_, m.item_factors_, *m.recommend()) for m in (loaded, saved)]
    for found, expected in zip(*pairs, strict=True):
        assert type(found) is type(expected)
        if name == "labelled":
            assert found.identical(expected)
        else:
            np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("header", "arrays", "message"),
    [
        ({"version": 3}, {}, "version 3.*Upgrade"),
        ({"format": "other"}, {}, "not a model"),
        ({"users": ["ann"]}, {}, "4 users, but 1 ids"),
        ({"settings": {"colour": 1}}, {}, "unknown setting 'colour'"),
        ({}, {"seen_columns": np.full(5, 3, np.int32)}, "seen items"),
        ({}, {"seen_columns": np.int32([2, 1, 1, 0, 0])}, "seen items"),
        ({"item_features": ["a"]}, {}, "features do not fit"),
        ({"losses": []}, {}, "incomplete"),
        ({}, {"seen_starts": np.array([0, 9, 2, 4, 5])}, "seen items"),
        ({}, {"item_factors": np.ones((3, 7), np.float32)}, "one width"),
        ({}, {"user_factors": np.array([{}], object)}, "damaged"),
    ],
)
def test_an_altered_model_file_is_refused(labelled, tmp_path, header, arrays, message):
    path = tmp_path / "model.npz"
    labelled.save(path)
    with np.load(path) as archive:
        parts = dict(archive) | arrays
    text = json.dumps(json.loads(parts["header"].tobytes()) | header)
    np.savez(path, **parts | {"header": np.frombuffer(text.encode(), np.uint8)})
    with pytest.raises(shoal.InputError, match=message):
        ALS.load(path)


def test_the_settings_that_are_saved_are_those_of_the_fit(model, tmp_path):
    model.set_params(factors=9, alpha=2).save(tmp_path / "model")
    assert ALS.load(tmp_path / "model").get_params() == ALS(4, iterations=3).get_params()


def test_other_files_are_not_models(model, tmp_path):
    path = tmp_path / "model"
    with pytest.raises(shoal.InputError, match="No such file"):
        ALS.load(path)
    model.save(path)
    for content in (path.read_bytes()[:-40], b"", pickle.dumps(model)):
        path.write_bytes(content)
        with pytest.raises(shoal.InputError, match="not a model"):
            ALS.load(path)
