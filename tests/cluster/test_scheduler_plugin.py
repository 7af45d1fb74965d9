"""Our use of parts of `distributed` that are not public. These must pass to raise its bound."""

from distributed.deploy import Adaptive, SpecCluster

from shoal.cluster.scheduler_plugin import ask_plugin, install_plugin


def test_dasks_own_scaling_asks_the_plugin_and_a_client_reaches_it(cluster):
    adaptive = Adaptive(cluster.cluster, interval="1h")
    adaptive.stop()
    install_plugin(cluster)
    run = {"run": "a run", "client": cluster.id}
    try:
        answer = cluster.sync(
            ask_plugin, cluster, "check_in", **run, wants=[(700, (), "")], stranded={}, heard=-1
        )
        assert {x["address"] for x in answer["workers"]} == set(cluster.nthreads())
        assert cluster.sync(adaptive.target) == 700
        # As Dask Gateway asks.
        assert (
            cluster.run_on_scheduler(lambda dask_scheduler: dask_scheduler.adaptive_target()) == 700
        )
    finally:
        cluster.sync(ask_plugin, cluster, "check_out", run="a run", client=cluster.id)
    assert cluster.sync(adaptive.target) < 700


def test_the_method_that_closes_absent_workers_is_still_there_to_override():
    assert "_update_worker_status" in vars(SpecCluster)
