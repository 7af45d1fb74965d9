"""Write MABWiser's scores for the log in `oracle.py` to `mabwiser_answers.csv`.

Run `python -m tests.tasks.bandits.mabwiser_answers` with benchmarks/peers/mabwiser.txt installed.
"""

from pathlib import Path

import pandas as pd

from tests.tasks.bandits.oracle import ARMS, random_log

TABLE = Path(__file__).with_suffix(".csv")
#: Our options, then MABWiser's policy and neighbourhood.
SETTINGS = {
    "lingreedy": ({"policy": "lingreedy"}, ("LinGreedy", 0.0), None),
    "linucb": ({"alpha": 1.5, "regularization": 3}, ("LinUCB", 1.5, 3), None),
    "greedy": ({"policy": "greedy"}, ("EpsilonGreedy", 0.0), None),
    "ucb1": ({"policy": "ucb1", "alpha": 0.5}, ("UCB1", 0.5), None),
    "linucb nearest": ({"n_neighbors": 5}, ("LinUCB",), ("KNearest", 5)),
    "ucb1 nearest": ({"policy": "ucb1", "n_neighbors": 40}, ("UCB1",), ("KNearest", 40)),
    "greedy radius": ({"policy": "greedy", "radius": 0.8}, ("EpsilonGreedy", 0.0), ("Radius", 0.8)),
    "linucb cosine": ({"radius": 0.3, "metric": "cosine"}, ("LinUCB",), ("Radius", 0.3, "cosine")),
}


def main():
    from mabwiser.mab import MAB, LearningPolicy, NeighborhoodPolicy

    contexts, arms, rewards, queries = random_log(queries=6)
    rows = []
    for name, (_, policy, nearby) in SETTINGS.items():
        neighbourhood = nearby and getattr(NeighborhoodPolicy, nearby[0])(*nearby[1:])
        bandit = MAB(ARMS, getattr(LearningPolicy, policy[0])(*policy[1:]), neighbourhood)
        bandit.fit(arms, rewards, contexts if bandit.is_contextual else None)
        rows += [{"setting": name, **scores} for scores in bandit.predict_expectations(queries)]
    pd.DataFrame(rows).to_csv(TABLE, index=False)


if __name__ == "__main__":
    main()
