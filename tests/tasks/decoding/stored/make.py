"""How the files here were made: with kenlm 0.3.0, sentencepiece 0.2.3 and tokenizers 0.23.3.

Run `python -m tests.tasks.decoding.stored.make`, with KenLM's `build_binary` on the path.
"""

import json
import os
import subprocess
from pathlib import Path

import kenlm
import numpy as np
import sentencepiece
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from tests.tasks.decoding.oracles import arpa_text, random_ngrams

WORDS = ["A", "B", "AB", "ÉTÉ_PAR_ÉTÉ"]
# A pruned model needs spare slots, for the suffixes that KenLM adds to it.
STRUCTURES = {
    "probing": ["-p", "3", "probing"],
    "rest": ["-p", "3", "-r", "1.arpa 2.arpa 3.arpa", "probing"],
    "trie": ["trie"],
    "compressed": ["-a", "255", "trie"],
    "quantised": ["-q", "4", "-b", "3", "trie"],
    "quantised-compressed": ["-q", "5", "-a", "2", "trie"],
    "wordless-probing": ["-v", "-p", "3", "probing"],
    "wordless-trie": ["-v", "trie"],
}
TEXT = ["the cat sat on the mat", "a cat ate the café", "that mat sat on a cat"]


def make_models():
    rng = np.random.default_rng(0)
    ngrams = random_ngrams(rng, WORDS, 4)
    Path("words.arpa").write_text(arpa_text(ngrams), encoding="utf-8")
    for order in (1, 2, 3):
        lower = {x: (p, b * (len(x) < order)) for x, (p, b) in ngrams.items() if len(x) <= order}
        lower = {x: value for x, value in lower.items() if len(x) == 1 or x[1:] in lower}
        lower = {x: value for x, value in lower.items() if len(x) == 1 or x[:-1] in lower}
        Path(f"{order}.arpa").write_text(arpa_text(lower), encoding="utf-8")
    sentences = [" ".join(rng.choice([*WORDS, "X"], length % 9)) for length in range(27)]
    scores = {"sentences": sentences}
    for name, flags in STRUCTURES.items():
        subprocess.run(["build_binary", *flags, "words.arpa", f"{name}.bin"], check=True)
        scores[name] = [round(kenlm.Model(f"{name}.bin").score(x), 4) for x in sentences]
    for order in (1, 2, 3):
        os.remove(f"{order}.arpa")
    Path("kenlm_scores.json").write_text(json.dumps(scores, ensure_ascii=False), encoding="utf-8")


def make_tokenizers():
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXT),
        model_prefix="pieces",
        model_type="bpe",
        vocab_size=26,
        normalization_rule_name="identity",
    )
    pieces = sentencepiece.SentencePieceProcessor("pieces.model").encode(TEXT[1])
    columns = {"pieces.model": pieces, "pieces.vocab": pieces}
    for name, model, splitter in [
        ("Bpe", models.BPE(), pre_tokenizers.ByteLevel()),
        ("Unigram", models.Unigram(), pre_tokenizers.Metaspace()),
        ("WordPiece", models.WordPiece(), pre_tokenizers.Whitespace()),
    ]:
        tokenizer = Tokenizer(model)
        tokenizer.pre_tokenizer = splitter
        trainer = getattr(trainers, f"{name}Trainer")(vocab_size=24, special_tokens=["START"])
        tokenizer.train_from_iterator(TEXT, trainer)
        tokenizer.save(file := f"{name.lower()}.json", pretty=False)
        columns[file] = [0, *tokenizer.encode(TEXT[1]).ids]
        columns[f"{file} size"] = tokenizer.get_vocab_size()
    Path("columns.json").write_text(json.dumps(columns))


if __name__ == "__main__":
    os.chdir(Path(__file__).parent)
    make_models()
    make_tokenizers()
