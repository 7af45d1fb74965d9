import json
from pathlib import Path

import numpy as np
import pytest

from shoal.pipeline.data.tables import read_table
from shoal.tasks.decoding import demo

COMMAND = ["decode", "speech.npz", "--vocab", "vocab.json", "--out", "hyp.tsv", "--cluster", "sync"]


@pytest.fixture(autouse=True)
def speech(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    made = demo.generate(12)
    np.savez("speech.npz", **made.emissions)
    Path("vocab.json").write_text(json.dumps({name: n for n, name in enumerate(demo.LABELS)}))
    Path("words.arpa").write_text(made.arpa)
    Path("truth.txt").write_text("".join(f"{name} {text}\n" for name, text in made.truths.items()))
    return made


def rate(cli, *flags):
    result = cli(*COMMAND, "--truth", "truth.txt", "--json", *flags)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)["wer"]


def test_writes_hypotheses_beside_truths(cli, speech):
    assert rate(cli, "--lm", "words.arpa") == 0
    rows = [[name, text, text] for name, text in speech.truths.items()]
    lines = Path("hyp.tsv").read_text().splitlines()
    assert [line.split("\t") for line in lines] == [["idx", "hyp", "truth"], *rows]


def test_without_truth(cli):
    assert json.loads(cli(*COMMAND, "--json").stdout) == {"utterances": 12, "wer": None}
    assert list(read_table("hyp.tsv").columns) == ["idx", "hyp"]


@pytest.mark.parametrize(
    "flag",
    [("--beam-width", 1), ("--alpha", 50), ("--beta", 90), ("--blank", 2), ("--separator", "E")],
)
def test_flags_reach_the_search(flag, cli):
    assert rate(cli, "--lm", "words.arpa", *flag) > 0


def test_truths_as_a_spreadsheet_saves_them(cli, speech):
    lines = [f'{name}\t"{text.lower()}"\t' for name, text in reversed(speech.truths.items())]
    Path("truth.txt").write_text("\r\n".join(["id\ttext", *lines, "", ""]), encoding="utf-16")
    assert rate(cli, "--lm", "words.arpa") == 0


def test_doubtful_model_is_mentioned(cli):
    Path("vocab.json").write_text(json.dumps([*demo.LABELS[:15], *"БГДЖЗИЙЛПФЦЧШ"]))
    assert "Warning: The labels can spell only" in cli(*COMMAND, "--lm", "words.arpa").stderr


def refusal(cli, *arguments):
    Path("hyp.tsv").write_text("older")
    result = cli(*arguments, "--quiet")
    assert (result.exit_code, result.stdout) == (2, "")
    assert Path("hyp.tsv").read_text() == "older"
    assert len(result.stderr.splitlines()) == 1
    return result.stderr


@pytest.mark.parametrize("name", ["speech.npz", "vocab.json", "words.arpa", "truth.txt"])
def test_missing_or_empty_file(name, cli):
    arguments = [*COMMAND, "--lm", "words.arpa", "--truth", "truth.txt"]
    Path(name).write_text("")
    assert name in refusal(cli, *arguments)
    Path(name).unlink()
    assert f"{name}: no such file" in refusal(cli, *arguments)


@pytest.mark.parametrize(
    ("bad", "cause"), [(np.full((9, 28), np.nan), "NaN"), (np.ones((9, 27)), "(9, 27)")]
)
def test_bad_utterance(bad, cause, cli, speech):
    np.savez("speech.npz", **speech.emissions, broken=bad)
    message = refusal(cli, *COMMAND)
    assert "'broken'" in message and cause in message


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("other A", "no text for utterance 'utterance-0000'"),
        ("utterance-0001 A", "line 2 repeats"),
        ("utterance-0000\tA\tB", "line 1 has 3 fields"),
    ],
)
def test_bad_truths(line, cause, cli):
    lines = Path("truth.txt").read_text().splitlines()
    Path("truth.txt").write_text("\n".join([line, *lines[1:]]))
    assert cause in refusal(cli, *COMMAND, "--truth", "truth.txt")


def test_librispeech_on_a_local_cluster(cli, data):
    folder = data / "speech"
    result = cli(
        *["decode", folder / "emissions-noisy.npz", "--vocab", folder / "vocab.json"],
        *["--lm", folder / "novels-3gram.arpa.gz", "--truth", folder / "transcripts.txt"],
        *["--out", "hyp.tsv", "--cluster", "local", "--json"],
    )
    summary = json.loads(result.stdout)
    assert summary["utterances"] == len(read_table("hyp.tsv")) == 103
    assert summary["wer"] <= 0.223
