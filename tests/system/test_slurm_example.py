"""The example that chains workloads, unchanged, on a real Slurm."""

import shutil

import dask.config

from tests.examples.test_everyday_loops import example, write_shards


def test_the_chained_pipeline_gives_the_local_answer(slurm, capsys):
    write_shards()
    main, before = example("shards_to_model").main, set(slurm.jobs("all"))
    profile = {"target": "slurm", "cores": 1, "workers": 1, "host": "127.0.0.1"}
    with dask.config.set({"shoal.profiles": {"site": profile}}):
        main("*.csv.gz", "label", "site")
    on_slurm = capsys.readouterr().out
    assert set(slurm.jobs("all")) - before and slurm.jobs() == []
    shutil.rmtree("runs")
    main("*.csv.gz", "label", "sync")
    assert capsys.readouterr().out == on_slurm and "Columns used: size, colour\n" in on_slurm
