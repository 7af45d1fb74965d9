"""The option `groups`: from a connection's options to a `JobSpec` for each shape of job."""

from collections.abc import Mapping
from typing import Any

from shoal._errors import InputError, whole_number
from shoal.cluster.batch.job_spec import WHOLE_CLUSTER, JobSpec


def job_specs(system: str, workers: int | None, options: dict[str, Any]) -> list[JobSpec]:
    """Return those of the user's groups in their order, and then those of their larger jobs."""
    common = {name: value for name, value in options.items() if name != "groups"}
    if (groups := options.get("groups")) is None:
        specs = [JobSpec(system, workers, common)]
    elif not (isinstance(groups, Mapping) and groups):
        raise InputError(
            'groups must be a dict of names and their options, such as {"cpu": {"cores": 16}, '
            f'"gpu": {{"queue": "gpu", "gpus": 1}}}}, not {groups!r:.80}.'
        )
    elif workers:
        raise InputError("With groups, give workers or max_jobs in each group.")
    else:
        specs = [_of_group(system, str(name), own, common) for name, own in groups.items()]
    return [*specs, *(larger for spec in specs for larger in spec.larger_jobs())]


def _of_group(system: str, name: str, given: Any, common: dict[str, Any]) -> JobSpec:
    try:
        if not isinstance(given, Mapping | None):
            raise InputError(f"Its options must be a dict, not {given!r:.80}.")
        own = {str(key).replace("-", "_"): value for key, value in (given or {}).items()}
        if misplaced := sorted(own.keys() & {*WHOLE_CLUSTER, "groups"}):
            raise InputError(f"{misplaced[0]} is for the whole cluster. Give it beside groups.")
        if (workers := own.pop("workers", None)) is not None:
            workers = whole_number("workers", workers, 1)
        # Unless a number of workers is to be kept, a group has jobs only while it has work.
        scaling = {"max_jobs": None if workers else common.get("max_jobs") or 1}
        return JobSpec(system, workers, common | scaling | own, group=name)
    except InputError as error:
        raise InputError(f"In the group {name!r}: {error}") from None
