import gzip
from types import SimpleNamespace

import pytest

from shoal import InputError
from shoal.tasks.decoding import read_corpus, word_error_rate

TEXTS = {
    "dev/9/1/9-1-0000": "A B C",
    "dev/9/1/9-1-0001": "LONGEST WORDS",
    "dev/10/2/10-2-0000": "HI",
    "test/3/4/3-4-0000": 'IT\'S "ODD"',
}


@pytest.fixture
def root(tmp_path):
    for name, text in TEXTS.items():
        audio = tmp_path / f"{name}.flac"
        audio.parent.mkdir(parents=True, exist_ok=True)
        audio.touch()
        with audio.with_name(f"{audio.stem[:-5]}.trans.txt").open("a") as file:
            file.write(f"{audio.stem} {text}\n")
    (tmp_path / "README.TXT").write_text("Not a transcript")
    (tmp_path / "dev/9/1/._9-1-0000.flac").touch()
    return tmp_path


def texts_of(corpus):
    return [sample.text for sample in corpus]


def test_audio_is_found_with_its_text(root):
    corpus = read_corpus(root)
    assert [(sample.path, sample.text) for sample in corpus] == [
        (root / f"{name}.flac", text) for name, text in TEXTS.items()
    ]
    assert read_corpus(root, "test").truths == {"3-4-0000": 'IT\'S "ODD"'}
    assert texts_of(read_corpus(root, ["test", "dev/10"])) == ['IT\'S "ODD"', "HI"]
    assert word_error_rate(corpus, {"10-2-0000": "HI", "9-1-0000": "A B"}) == 0.25


def test_sorting_dropping_and_buckets(root):
    by_characters = ["HI", "A B C", 'IT\'S "ODD"', "LONGEST WORDS"]
    assert texts_of(read_corpus(root, sort="shortest")) == by_characters
    assert texts_of(read_corpus(root, "dev", drop_longest=1)) == ["A B C", "HI"]
    buckets = read_corpus(root, sort="longest", drop_longest=1).buckets(2)
    assert list(map(texts_of, buckets)) == [by_characters[2:0:-1], ["HI"]]


@pytest.mark.parametrize(
    "tokenizer",
    [
        str.split,
        SimpleNamespace(encode=str.split),
        SimpleNamespace(encode=lambda text: SimpleNamespace(ids=text.split())),
    ],
)
def test_with_a_tokenizer_length_is_in_tokens(tokenizer, root):
    longest = read_corpus(root, tokenizer=tokenizer, sort="longest")[0]
    assert (longest.tokens, longest.length) == (("A", "B", "C"), 3)


def test_text_alone(root):
    for audio in root.rglob("*.flac"):
        audio.unlink()
    corpus = read_corpus(root, audio=False)
    assert texts_of(corpus) == list(TEXTS.values()) and corpus[0].path is None
    (root / "lm.txt.gz").write_bytes(gzip.compress(b"ONE  LINE\r\n\r\nAND MORE\r\n"))
    both = read_corpus(root, ["lm.txt.gz", "dev/10"], audio=False)
    assert both.truths == {"lm.txt.gz:1": "ONE LINE", "lm.txt.gz:3": "AND MORE", "10-2-0000": "HI"}


def test_audio_alone(tmp_path):
    (tmp_path / "talk.WAV").touch()
    assert [(sample.id, sample.text) for sample in read_corpus(tmp_path)] == [("talk", None)]
    with pytest.raises(InputError, match="no transcripts"):
        read_corpus(tmp_path, sort="longest")


def test_linked_splits_are_followed_once(root, tmp_path_factory):
    links = tmp_path_factory.mktemp("links")
    (links / "dev").symlink_to(root / "dev")
    (root / "dev/loop").symlink_to(links)
    assert len(read_corpus(links)) == 3


def test_audio_and_text_that_do_not_pair_up(root):
    (root / "dev/9/1/9-1-0001.flac").unlink()
    with pytest.warns(UserWarning, match="no audio for 1 of its transcripts, such as '9-1-0001'"):
        assert len(read_corpus(root)) == 3
    (root / "dev/9/1/9-1-0007.flac").touch()
    with pytest.raises(InputError, match=r"9-1-0007\.flac has no line"):
        read_corpus(root)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"splits": ["dev", "empty"]}, "empty holds no audio"),
        ({"splits": "empty", "audio": False}, "empty holds no text"),
        ({"splits": "train"}, "train: no such"),
        ({"splits": ["dev", "dev"]}, "two utterances named '9-1-0000'"),
        ({"splits": []}, "splits must"),
        ({"sort": True}, "sort must"),
        ({"drop_longest": 4}, "leaves none"),
        ({"tokenizer": "bpe.model"}, "tokenizer must"),
    ],
)
def test_bad_input(settings, message, root):
    (root / "empty").mkdir()
    with pytest.raises(InputError, match=message):
        read_corpus(root, **settings)
