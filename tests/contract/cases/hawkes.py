import numpy as np

from shoal.tasks import hawkes
from tests.contract.case import Case
from tests.tasks.hawkes import oracle


def inputs():
    network = oracle.random_network(False, 4)
    data = hawkes.simulate(network, 20, seed=0)
    return {"data": data, "start": network, "burn": 98, "draws": 4, "seed": 0}


def check(samples, *, data, start, **options):
    for number in range(samples.sizes["draw"]):
        draw = {name: x.values for name, x in samples.isel(chain=0, draw=number).items()}
        impulse = start.impulse._replace(mu=draw["mu"], tau=draw["tau"])
        network = hawkes.Network(draw["background"], draw["weights"], impulse, draw["adjacency"])
        np.testing.assert_allclose(draw["log_likelihood"], oracle.log_likelihoods([data], network))


def bad_inputs():
    return [
        ({"data": hawkes.Events([3], [0], 2)}, "after the duration"),
        ({"priors": hawkes.Priors(edge=2)}, "priors.edge is 2.0"),
    ]


CASES = [Case("hawkes.sample", inputs, hawkes.sample, check, bad_inputs)]
