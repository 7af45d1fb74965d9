import numpy as np
import pandas as pd
import pytest

import shoal
from shoal.tasks import decoding

LABELS = ["<pad>", "|", "A", "B"]
EMISSIONS = {"one": np.eye(4)[[2, 1, 3, 3]], "none": np.eye(4)[[0]], "two": np.eye(4)[[3, 2]]}


def test_workers_write_the_rows_and_a_checkpoint_serves_any_table(scheduler, tmp_path):
    job = decoding.ctc(EMISSIONS, LABELS, word_times=True)
    job.compute(checkpoint=tmp_path / "run")
    texts = decoding.rows(job, truths={"two": "BA", "one": "A", "none": "B"})
    words = decoding.rows(job, "words")
    sinks = texts.to_parquet(tmp_path / "texts"), words.to_parquet(tmp_path / "words")
    run = shoal.submit(*sinks, checkpoint=tmp_path / "run")
    first, second = (pd.read_parquet(url).to_dict("list") for url in run.result())
    assert first == {"idx": [*EMISSIONS], "hyp": ["A B", "", "BA"], "truth": ["A", "B", "BA"]}
    assert second == {
        "idx": ["one", "one", "two"],
        "word": ["A", "B", "BA"],
        "start": [0, 2, 0],
        "end": [1, 4, 2],
        "confidence": [1, 1, 1],
    }
    assert run.progress.resumed == 3


def test_what_makes_no_table_is_refused():
    job = decoding.ctc(EMISSIONS, LABELS)
    for arguments, options, cause in [
        ([job, "lines"], {}, "of must be"),
        ([[]], {}, "must be a job"),
        ([job], {"truths": ["A"]}, "dict by id"),
    ]:
        with pytest.raises(shoal.InputError, match=cause):
            decoding.rows(*arguments, **options)
    with pytest.raises(shoal.ItemError, match="word_times=True"):
        decoding.rows(job, "words").compute(scheduler="sync")
    with pytest.raises(shoal.ItemError, match="no text for utterance 'none'"):
        decoding.rows(job, truths={"one": "", "two": ""}).compute(scheduler="sync")
