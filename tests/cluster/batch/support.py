"""Submitting to a stand-in without starting a worker."""

from shoal.cluster.batch.job_spec import JobSpec
from tests.support import wait_until


def submit(system, folder, requeues=False, **options):
    """Return a job's id and its `Queue`. It only sleeps."""
    spec = JobSpec(system, None, {"job_script_prologue": ["exec sleep 1000"]} | options)
    job = spec.job("module", "subject", "name", folder, [], requeues=requeues)
    return spec.submit(job), spec.queue(job)


def wait_for(queue, phase):
    wait_until(lambda: queue.jobs()[-1]["phase"] == phase)
