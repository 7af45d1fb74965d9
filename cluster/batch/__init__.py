"""Clusters of batch jobs: Slurm, PBS, SGE, LSF and HTCondor."""

#: In a driver that is itself a job, this variable names a file to touch when new work is saved.
SAVED_MARKER = "SHOAL_SAVED_MARKER"
