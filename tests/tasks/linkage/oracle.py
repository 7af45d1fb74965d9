"""Slow, plain versions of the scores, the blocking and the clustering."""

import itertools

import networkx as nx
import pandas as pd
from rapidfuzz.distance import DamerauLevenshtein, Jaro, JaroWinkler, Levenshtein
from sklearn.feature_extraction.text import TfidfVectorizer

SIMILARITY = {
    "jaro": Jaro.similarity,
    "jaro_winkler": JaroWinkler.similarity,
    "levenshtein": Levenshtein.normalized_similarity,
    "damerau_levenshtein": DamerauLevenshtein.normalized_similarity,
    "exact": lambda a, b: float(a == b),
}


def is_missing(value):
    return pd.isna(value) or not str(value).strip()


def score(method, a, b, missing=0.0):
    return missing if is_missing(a) or is_missing(b) else SIMILARITY[method](a, b)


def blocked_pairs(rules, left, right=None):
    """Return the label pairs that agree on all columns of any rule; in one table, later first."""
    ours = list(left.to_dict("index").items())
    if right is None:
        pairs = ((b, a) for a, b in itertools.combinations(ours, 2))
    else:
        pairs = itertools.product(ours, right.to_dict("index").items())
    return {
        (i, j)
        for (i, a), (j, b) in pairs
        if any(all(a[key] == b[key] and not is_missing(a[key]) for key in rule) for rule in rules)
    }


def assert_clusters_are_components(found):
    graph = nx.from_pandas_edgelist(found.pairs, "left", "right")
    graph.add_nodes_from(found.clusters["id"])
    clusters = {frozenset(ids) for _, ids in found.clusters.groupby("cluster")["id"]}
    assert clusters == set(map(frozenset, nx.connected_components(graph)))


def tfidf_similarity(texts):
    """Return the cosines of all pairs of lower-case texts."""

    def triples(text):
        padded = f" {text.replace(' ', '')} "
        return [padded[at : at + 3] for at in range(len(padded) - 2)]

    vectors = TfidfVectorizer(analyzer=triples, sublinear_tf=True).fit_transform(texts)
    return (vectors @ vectors.T).toarray()
