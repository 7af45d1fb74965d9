import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from shoal.pipeline.io.tables import read_table
from shoal.tasks.decoding import NgramModel, demo
from shoal.tasks.decoding.speech import audio
from tests.tasks.decoding.oracles import arpa_text
from tests.tasks.decoding.token_models import estimate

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


def test_other_vocabularies_and_a_model_of_characters(cli, speech):
    spelt = ["|".join(text.split()) for text in speech.truths.values()]
    Path("letters.arpa").write_text(arpa_text(estimate(spelt, 5)))
    Path("tokens.txt").write_text("".join(f"{x} {n}\n" for n, x in enumerate(demo.LABELS)))
    languages = {"eng": json.loads(Path("vocab.json").read_text()), "fra": {"é": 0}}
    Path("languages.json").write_text(json.dumps(languages))
    assert rate(cli, "--vocab", "tokens.txt", "--lm", "letters.arpa") < rate(cli) > 0
    assert rate(cli, "--vocab", "languages.json", "--language", "eng") == rate(cli)
    assert "Set language to one of eng" in cli(*COMMAND, "--vocab", "languages.json").stderr
    result = cli(*COMMAND, "--lm", "letters.arpa", "--lm-unit", "word")
    assert "looks like a model of characters" in result.stderr


def test_truths_as_a_spreadsheet_saves_them(cli, speech):
    lines = [f'{name}\t"{text.lower()}"\t' for name, text in reversed(speech.truths.items())]
    Path("truth.txt").write_text("\r\n".join(["id\ttext", *lines, "", ""]), encoding="utf-16")
    assert rate(cli, "--lm", "words.arpa") == 0


def test_the_table_flags_reach_the_truths(cli, speech):
    lines = [f"{name}:{text}" for name, text in speech.truths.items()]
    Path("truth.txt").write_text("\n".join([lines[0], *lines]))
    assert rate(cli, "--lm", "words.arpa", "--delimiter", ":", "--skip-rows", 1) == 0


def test_the_summary_counts_each_kind_of_error(cli, speech):
    first, second, third = list(speech.truths)[:3]
    truths = speech.truths | {
        first: speech.truths[first] + " X Y Z",
        second: speech.truths[second].split(" ", 2)[2],
        third: speech.truths[third] + "X.",
    }
    Path("corpus/1").mkdir(parents=True)
    Path("corpus/1/1.trans.txt").write_text("".join(f"{n} {x}\n" for n, x in truths.items()))
    summary = json.loads(cli(*COMMAND, "--lm", "words.arpa", "--truth", "corpus", "--json").stdout)
    assert [summary[kind] for kind in ("substitutions", "insertions", "deletions")] == [1, 2, 3]
    assert 0 < summary["cer"] < summary["wer"] == 6 / summary["words"]


@pytest.mark.parametrize(("flags", "path"), [([], "hyp-beams.tsv"), (["all.csv"], "all.csv")])
def test_beams_are_written_best_first(flags, path, cli):
    rate(cli, "--beams", *flags)
    best, beams = read_table("hyp.tsv"), read_table(path)
    assert list(beams.columns) == ["idx", "beam", "hyp", "truth"]
    assert beams[beams["beam"] == "0"][best.columns].to_numpy().tolist() == best.to_numpy().tolist()
    assert 3 * len(best) < len(beams) and not beams.duplicated(["idx", "hyp"]).any()
    rate(cli, "--n-best", 2, "--beams", *flags)
    assert set(read_table(path)["beam"]) == {"0", "1"}


def test_word_times(cli, speech):
    rate(cli, "--lm", "words.arpa", "--words", "words.tsv", "--frame-rate", 50)
    words = read_table("words.tsv")
    assert list(words.columns) == ["idx", "word", "start", "end", "confidence"]
    assert " ".join(words["word"]) == " ".join(speech.truths.values())
    assert float(words["start"][1]) == 3 * (len(words["word"][0]) + 1) / 50


def test_hotwords_and_a_lexicon(cli, speech):
    words = sorted({word for text in speech.truths.values() for word in text.split()})
    Path("lexicon.txt").write_text("".join(f"{word}\t{' '.join(word)} |\n" for word in words))
    Path("hot.txt").write_text("".join(f"{word.lower()}\t4.5\n" for word in words))
    phrases = [part for text in speech.truths.values() for part in ("--hotword", text)]
    plain = rate(cli)
    assert rate(cli, "--lexicon", "lexicon.txt") < plain / 4
    assert rate(cli, "--hotwords", "hot.txt") < plain / 4
    assert rate(cli, *phrases, "--hotword-weight", 60) < plain / 4
    assert rate(cli, *phrases, "--hotword-weight", 0) == plain


def test_tuning_with_a_saved_model_and_a_checkpoint(cli):
    NgramModel.load("words.arpa").save("words.lm")
    flags = ["--lm", "words.lm", "--truth", "truth.txt", "--tune", "--checkpoint", "run", "--json"]
    first, again = (json.loads(cli(*COMMAND, *flags).stdout) for _ in range(2))
    assert first == again and first["wer"] == 0
    assert rate(cli, "--lm", "words.lm", "--alpha", first["alpha"], "--beta", first["beta"]) == 0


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


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--model", "any"], "either --vocab"),
        (["--beams", "./hyp.tsv"], "would overwrite"),
        (["--words", "vocab.json"], "would overwrite"),
        (["--beams", "absent/all.tsv"], "does not exist"),
        (["--n-best", 3], "needs --beams"),
        (["--beams", "all/", "--words", "./all/"], "--words would overwrite --beams"),
        (["--device", "cpu"], "only for a --model"),
        (["--tune", "--lm", "words.arpa"], "--tune needs"),
        (["--lm-unit", "word"], "needs --lm"),
        (["--language", "en"], "not divided by language"),
        (["--hotword", "R2D2"], "cannot spell the hotword 'R2D2'"),
        (["--hotwords", os.devnull], "holds no hotwords"),
        (["--hotwords", "words.arpa"], "words.arpa, line 6: only a weight"),
    ],
)
def test_flags_that_cannot_work(flags, cause, cli):
    assert cause in refusal(cli, *COMMAND, *flags)


def test_audio_without_the_extra_says_what_to_install(cli, monkeypatch):
    monkeypatch.setattr(audio, "find_spec", lambda name: None)
    Path("one.flac").touch()
    assert "`speech` extra" in refusal(cli, "decode", ".", "--model", "any", "--out", "hyp.tsv")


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


def test_librispeech(cli, data):
    folder = data / "speech"
    result = cli(
        *["decode", folder / "emissions-noisy.npz", "--vocab", folder / "vocab.json"],
        *["--lm", folder / "novels-3gram.arpa.gz", "--truth", folder / "transcripts.txt"],
        *["--out", "hyp.tsv", "--json"],
    )
    summary = json.loads(result.stdout)
    assert summary["utterances"] == len(read_table("hyp.tsv")) == 103
    assert summary["wer"] <= 0.223


def test_sources_may_be_patterns(cli, speech):
    names = sorted(speech.emissions)
    np.savez("part1.npz", **{name: speech.emissions[name] for name in names[:2]})
    np.savez("part2.npz", **{name: speech.emissions[name] for name in names[2:5]})
    np.save(f"{names[5]}.npy", speech.emissions[names[5]])
    assert cli("decode", "part{1..2}.npz", "*.npy,part1.npz", *COMMAND[2:]).exit_code == 0
    assert read_table("hyp.tsv")["idx"].tolist() == names[:6]
    refused = cli("decode", "*.npz", *COMMAND[2:])
    assert refused.exit_code == 2 and "part1.npz and speech.npz both hold" in refused.stderr


@pytest.mark.parametrize(
    "flags",
    [[], ["--truth", "truth.txt"], ["--truth", "truth.txt", "--tune", "--lm", "words.arpa"]],
)
def test_workers_write_to_folders_what_files_get(flags, cli):
    def summary(out, words):
        common = [*flags, "--json", "--beams", "--n-best", 2, "--checkpoint", "run"]
        result = cli(*COMMAND, *common, "--out", out, "--words", words)
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout)

    assert summary("hyp/", "words/") == summary("hyp.parquet", "words.parquet")
    assert summary("hyp.parquet", "mixed/") == summary("hyp/", "words/")
    pairs = {"hyp": "hyp", "hyp-beams": "hyp-beams", "words": "words", "mixed": "words"}
    for folder, file in pairs.items():
        table = pd.read_parquet(folder)
        assert len(table) >= 12
        pd.testing.assert_frame_equal(table, pd.read_parquet(f"{file}.parquet"))
