import json

import numpy as np
import pandas as pd
import pytest

import shoal
from shoal.tasks import detection
from tests.tasks.detection import oracle


def table(*rows):
    width = len(rows[0]) if rows else 5
    return pd.DataFrame(rows, columns=["video", "start", "end", "label", "score"][:width])


@pytest.fixture(scope="module")
def thumos(data):
    folder = data / "thumos14"
    tables = [detection.read(folder / f"{name}.csv") for name in ("ground_truth", "predictions")]
    return tables, json.loads((folder / "expected.json").read_text()), folder / "ambiguous.csv"


def close(expected):
    return pytest.approx(expected, rel=0, abs=1e-9)


def test_thumos14_by_the_activitynet_evaluator(thumos):
    expected = thumos[1]["activitynet_protocol"]
    result = detection.evaluate(*thumos[0], map(float, expected["mAP"])).compute()
    assert result.mean_ap.values == close(list(expected["mAP"].values()))
    for label, values in expected["AP"].items():
        assert result.ap.sel(label=label).values == close(list(values.values()))


def test_thumos14_by_its_own_protocol(thumos):
    tables, expected, ambiguous = thumos
    result = detection.evaluate(*tables, 0.5, protocol="thumos", ambiguous=ambiguous).compute()
    assert result.ap[:, 0].to_series().to_dict() == close(expected["thumos_protocol"]["AP"])


@pytest.mark.parametrize(("name", "limit"), [("all_predictions", None), ("top_10G_per_class", 10)])
def test_thumos14_diagnosed(thumos, name, limit):
    expected = thumos[1]["diagnosis"][name]
    result = detection.diagnose(*thumos[0], 0.5, normalized=True, limit=limit).compute().squeeze()
    assert result.mean_ap.item() == close(expected["normalized_mAP"])
    for label, value in expected.get("normalized_AP", {}).items():
        assert result.ap.sel(label=label).item() == close(value)
    assert result.counts.sum("label").to_series().to_dict() == expected["counts"]
    assert result.gain.to_series().to_dict() == close(expected["normalized_mAP_gain"])
    top = thumos[1]["diagnosis"]["top_10G_per_class"]["counts"]
    assert result.profile.sum("slice").to_series().to_dict() == top


@pytest.mark.parametrize(
    "options",
    [{}, {"limit": 2}, {"normalized": True, "min_precision": 0.25, "limit": 4}],
    ids=["plain", "limit", "floor"],
)
def test_tied_overlaps_and_scores_agree_with_plain_loops(options):
    truth, predictions = oracle.random_tables(1)
    inputs = {"truth": truth, "predictions": predictions, "thresholds": [0.5, 0.05, 1], **options}
    oracle.check(detection.diagnose(**inputs).compute(), **inputs)


def test_a_long_video_is_searched_with_the_same_result():
    truth, predictions = oracle.random_tables(2, truths=80, predictions=160, classes=2, videos=1)
    inputs = {"truth": truth, "predictions": predictions, "thresholds": [0.5, 0.05]}
    oracle.check(detection.diagnose(**inputs).compute(), **inputs)


TRUTH = table(("v", 0, 10, "a"), ("v", 20, 30, "a"), ("v", 40, 50, "a"), ("v", 60, 70, "b"))
FOUND = table(
    ("v", 20, 30, "a", 0.6), ("v", 80, 90, "a", 0.9), ("v", 0, 5, "a", 0.7), ("w", 0, 9, "a", 0.1)
)


def test_recall_precision_curves_and_profile():
    result = detection.evaluate(TRUTH, FOUND, 0.5, curves=True).compute().squeeze()
    assert result.matched.values.tolist() == [1, -1, 0, -1]
    assert result.ap.values == close([4 / 9, 0]) and result.mean_ap.item() == close(2 / 9)
    assert result.recall.values == close([2 / 3, 0]) and result.precision.values == close([0.5, 0])
    assert result.recall_curve.values == close([2 / 3, 0, 1 / 3, 2 / 3])
    assert result.precision_curve.values == close([2 / 3, 0, 1 / 2, 1 / 2])
    profile = detection.diagnose(TRUTH, FOUND, 0.5, limit=2).compute().profile
    assert profile.values.tolist() == [[[2, 0, 0, 0, 0, 1], [0, 0, 0, 0, 0, 1]]]


def test_thumos_needs_more_than_the_threshold_and_excuses_ambiguous_misses():
    options = {"protocol": "thumos", "ambiguous": table(("v", 85, 86), ("v", 20, 21))}
    result = detection.evaluate(TRUTH, FOUND, [0.4, 0.5], curves=True, **options).compute()
    assert result.matched.values.T.tolist() == [[1, -1, 0, -1], [1, -1, -1, -1]]
    assert result.ap.values[0] == close([2 / 3, 1 / 6])
    assert result.precision.values[0] == close([2 / 3, 1 / 3])
    np.testing.assert_allclose(result.precision_curve[:, 0], [1, np.nan, 1, 2 / 3])


def test_the_default_thresholds_can_be_selected_by_their_names():
    assert detection.evaluate(TRUTH, FOUND).compute().mean_ap.sel(threshold=0.9) == close(1 / 18)


def test_what_is_left_out_is_reported():
    truth = pd.concat([table(("v", 3, 3, "c")), TRUTH])
    with pytest.warns(UserWarning, match="1 predictions are left out.*'c'"):
        result = detection.diagnose(truth, pd.concat([FOUND, table(("v", 3, 4, "c", 1))]), 0.5)
    result = result.compute().squeeze()
    assert (result.zero_length_truths, result.unknown_labels) == (1, ["c"])
    assert result.matched.values.tolist() == [2, -1, 1, -1, -1] and result.kind[-1] == -1
    with pytest.warns(UserWarning, match="Compare the names 'v.mp4' and 'v'"):
        detection.evaluate(TRUTH, FOUND.assign(video="v.mp4"))


def test_empty_tables():
    assert detection.evaluate(TRUTH, table(), protocol="thumos").compute().mean_ap.sum() == 0
    assert detection.diagnose(TRUTH, table()).compute().counts.sum() == 0
    result = detection.diagnose(table(), table()).compute()
    assert result.ap.shape == (0, 10) and result.mean_ap.isnull().all()


def test_categories_numbers_and_activitynets_column_names_are_understood():
    expected = detection.evaluate(TRUTH, FOUND).compute().ap.values
    names = {"video": "video-id", "start": "t-start", "end": "t-end"}
    for change in (
        lambda frame: frame.rename(columns=names),
        lambda frame: frame.astype({"label": pd.CategoricalDtype(["z", "b", "a"])}),
        lambda frame: frame.assign(video=frame.video.map(ord), label=frame.label.map(ord)),
    ):
        result = detection.evaluate(change(TRUTH), change(FOUND)).compute()
        np.testing.assert_array_equal(result.ap, expected)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"predictions": FOUND.assign(score=[1, 2, np.nan, 3])}, "row 3: the score is missing"),
        ({"truth": TRUTH.assign(end=[10, 19, 50, 70])}, "truth, row 2: the end is before"),
        ({"truth": TRUTH.assign(label=["a", None, "a", "b"])}, "row 2: the label is missing"),
        ({"truth": TRUTH.assign(label=["a", 1, "a", "b"])}, "all text or all numbers"),
        ({"truth": TRUTH.assign(video=7)}, "text in one place and numbers in another"),
        ({"predictions": TRUTH}, "no column 'score'"),
        ({"truth": [1]}, "a DataFrame or a path"),
        ({"thresholds": 50}, "at most 1"),
        ({"thresholds": "0.5"}, "finite number"),
        ({"protocol": "coco"}, "protocol"),
        ({"protocol": "thumos", "normalized": True}, "no normalized form"),
        ({"ambiguous": TRUTH}, "Only the"),
        ({"min_precision": 0.1}, "floor for normalized"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(shoal.InputError, match=message):
        detection.evaluate(**{"truth": TRUTH, "predictions": FOUND, **changes})


def test_the_chart_shows_the_diagnosis():
    result = detection.diagnose(TRUTH, FOUND, [0.5, 0.7]).compute()
    profile, gains = detection.chart(result.sel(threshold=0.5)).children
    assert profile.renderers[0].data_source.data["true positive"][:2] == close([200 / 3, 0])
    assert gains.renderers[0].data_source.data["gain"] == close([0, 0, 0, 0, 100 / 9])
    with pytest.raises(shoal.InputError, match="diagnose"):
        detection.chart(result.drop_vars("gain"))


def test_ids_that_are_text_only_in_some_rows_are_refused():
    found = table(("7", 0, 1, "a", 0.9), (7, 2, 3, "a", 0.8))
    with pytest.raises(shoal.InputError, match="such as '7' and 7"):
        detection.evaluate(table(("7", 0, 1, "a"), ("7", 2, 3, "a")), found)


def test_a_video_that_is_only_spelled_differently_is_pointed_out():
    with pytest.warns(UserWarning, match="video 'V ' has no truth, but 'v' has"):
        detection.evaluate(TRUTH, FOUND.replace({"w": "V "}))
