# Defaults, loaded into Dask's configuration. Override them in ~/.config/dask/shoal.yaml, with
# dask.config.set, or with variables such as DASK_SHOAL__PROGRESS=False.
shoal:
  progress: null  # true or false; null shows progress once a run has lasted a moment
  retry-delay: 100ms  # before an item's first retry; it doubles each time, up to 30 s
  stream-buffer: 64MB  # results that may wait for a loop over a Run before work pauses
  dashboard-address: "127.0.0.1:8787"  # of connect("local"); another port if it is taken
  worker-writes: true  # workers that can see the checkpoint folder write large results there
