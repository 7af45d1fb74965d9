"""Where work runs: local schedulers, clusters and their dashboards."""
