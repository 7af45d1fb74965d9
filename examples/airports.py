"""Predict how busy each Brazilian airport is, from the network of flights alone.

    python examples/airports.py FOLDER

FOLDER holds brazil-airports.edgelist and labels-brazil-airports.txt, which Ribeiro, Saverese and
Figueiredo (2017) publish in the `graph` folder of github.com/leoribeiro/struc2vec. A label is the
quartile of an airport's activity. The example needs gensim.

node2vec places linked airports together, so a hub ends up beside the small airports that it
serves. struc2vec places airports together whose surroundings look alike, which is what activity
depends on.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from gensim.models import Word2Vec
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedShuffleSplit, cross_val_score

import shoal
from shoal.tasks import graphs

WALKS = {"length": 40, "per_node": 10, "seed": 0}
#: node2vec gets its best of these (p, q), and struc2vec only its defaults.
BIASES = [(1, 1), (0.25, 4), (4, 0.25)]


def accuracy(graph: graphs.Graph, walks: shoal.Job, labels: pd.Series) -> float:
    """Embed the nodes, and return the mean accuracy on 20 held-out fifths of them."""
    corpus = graphs.Corpus(graph, walks, progress=False)
    # One thread makes gensim's result repeatable.
    model = Word2Vec(corpus, vector_size=32, window=5, sg=1, min_count=1, workers=1, epochs=2)
    vectors = np.array([model.wv[str(airport)] for airport in labels.index])
    splits = StratifiedShuffleSplit(20, test_size=0.2, random_state=0)
    return cross_val_score(LogisticRegression(max_iter=1000), vectors, labels, cv=splits).mean()


def main(folder: Path) -> None:
    graph = graphs.read(folder / "brazil-airports.edgelist")
    labels = pd.read_csv(folder / "labels-brazil-airports.txt", sep=" ", index_col="node")["label"]
    layers = graphs.struc2vec_layers(graph).compute()
    structural = accuracy(graph, graphs.struc2vec_walks(layers, **WALKS), labels)
    local = max(accuracy(graph, graphs.walks(graph, p=p, q=q, **WALKS), labels) for p, q in BIASES)
    print(f"Accuracy on {graph.n_nodes} airports, in {labels.nunique()} classes")
    print(f"struc2vec  {structural:.3f}")
    print(f"node2vec   {local:.3f}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
