"""The decoders' kernels in groups, to be loaded or compiled while a command reads its input."""

import numpy as np

from shoal.tasks._jit import as_callee, frozen, prepare, warm_up
from shoal.tasks.decoding._attention.scorers import CtcPrefixes, LabelModel, WordModel
from shoal.tasks.decoding._ctc.kernels.beam import PROGRESS
from shoal.tasks.decoding._ctc.kernels.prefixes import NODE, compact
from shoal.tasks.decoding._ctc.kernels.pruning import HYPOTHESIS, merge_histories, prune
from shoal.tasks.decoding._ctc.kernels.search import ENDING, conclude, trace_back
from shoal.tasks.decoding._ctc.search import Search
from shoal.tasks.decoding.error_rate import count_errors
from shoal.tasks.decoding.lm.arpa import parse_arpa
from shoal.tasks.decoding.lm.arpa_kernels import find_words
from shoal.tasks.decoding.lm.kenlm.kernels import LEVEL, Hashed, add_edges
from shoal.tasks.decoding.lm.kernels import ABSENT, are_sound, edge_table
from shoal.tasks.decoding.lm.model import NgramModel
from shoal.tasks.decoding.vocabulary import Alphabet

_ALPHABET = Alphabet(("<pad>", "|", "a"), ("", " ", "a"), 0, False)
_FRAMES = frozen(np.eye(3)[[2, 0]], np.float32)
_ARPA = b"\\data\\\nngram 1=1\n\\1-grams:\n-1 a\n\\end\\\n"


def prepare_ctc(greedy: bool, arpa: bool, word_times: bool) -> None:
    # The search is last, since another process starts there, and its parts are needed before it.
    parts = [] if greedy else [warm_pruning, warm_endings]
    extras = [warm_arpa] * arpa + [warm_word_times] * word_times
    prepare(*parts, *extras, warm_greedy if greedy else warm_beam_search)


@warm_up
def warm_pruning() -> None:
    nodes, beam = np.empty(1, NODE), np.empty(1, HYPOTHESIS)
    as_callee(prune, nodes, beam, 0, 0.0, Search(_ALPHABET).pruning, np.empty(1))
    as_callee(merge_histories, nodes, beam, 0, 0, np.empty(1, np.int32))


@warm_up
def warm_endings() -> None:
    nodes, beam, endings = np.empty(1, NODE), np.empty(1, HYPOTHESIS), np.empty(1, ENDING)
    scorer, state = Search(_ALPHABET)._scorer, np.empty(1, PROGRESS)[0]
    as_callee(compact, nodes, 0, beam, 0)
    as_callee(conclude, nodes, state, beam, scorer, 0, np.empty(1, np.int32), endings)
    paths, text = np.empty((1, 2), np.int32), np.empty(1, np.uint8)
    as_callee(trace_back, nodes, endings, scorer.labels, scorer.text, paths, text)


@warm_up
def warm_arpa() -> None:
    NgramModel(*parse_arpa(_ARPA, "")).score("a")


@warm_up
def warm_model() -> None:
    model = NgramModel(*parse_arpa(_ARPA, ""))
    model.score("a")
    are_sound(model._tables)


@warm_up
def warm_greedy() -> None:
    Search(_ALPHABET, beam_width=1).decode("", _FRAMES)


@warm_up
def warm_word_times() -> None:
    Search(_ALPHABET, word_times=True)._words(_FRAMES, np.array([[2, 0]], np.int32), None)


@warm_up
def warm_error_rate() -> None:
    count_errors(["a"], ["a"])


@warm_up
def warm_attention() -> None:
    scorer, first = Search(_ALPHABET)._scorer, np.zeros(1, np.int64)
    labels = LabelModel(NgramModel(*parse_arpa(_ARPA, "")), np.zeros(3, np.int64))
    for part in CtcPrefixes("", _FRAMES, 0, 1), WordModel(scorer, 1), labels:
        part.gains(np.array([[2, 1]]))
        part.keep(first, first)


@warm_up
def warm_kenlm_reader() -> None:
    ids = np.zeros(1, np.int64)
    find_words(np.frombuffer(b"a\n", np.uint8), parse_arpa(_ARPA, "")[0].lexicon, ids)
    add_edges(edge_table(1), ids, ids, ids, np.zeros(1, np.float32))


@warm_up
def warm_search_of_hash_tables() -> None:
    cells, levels = np.zeros(3, np.uint32), np.array([(0, 1, 2), (0, 1, 3)], LEVEL)
    hashed = Hashed(frozen(cells), frozen(levels), frozen([0, 0], np.int32), ABSENT)
    model = NgramModel(*parse_arpa(_ARPA, ""), hashed)
    model.score("a")
    Search(_ALPHABET, lm=model).decode("", _FRAMES)


@warm_up
def warm_search_by_tokens() -> None:
    model = NgramModel(*parse_arpa(_ARPA, ""))
    Search(_ALPHABET, lm=model, lm_unit="character").decode("", _FRAMES)


@warm_up
def warm_beam_search() -> None:
    Search(_ALPHABET).decode("", _FRAMES)
