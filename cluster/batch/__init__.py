"""Clusters of batch jobs: Slurm, PBS, SGE, LSF and HTCondor."""

#: In a driver that is itself a job, this variable names a file to touch when new work is saved.
SAVED_MARKER = "SHOAL_SAVED_MARKER"

#: dask-jobqueue's options that are lists, under their present and their older names.
LIST_OPTIONS = (
    *("job_extra_directives", "job_script_prologue", "job_directives_skip", "worker_extra_args"),
    *("job_extra", "env_extra", "header_skip", "extra"),
    *("submit_command_extra", "cancel_command_extra"),
)
