# Defaults, loaded into Dask's configuration. Override them in ~/.config/dask/shoal.yaml, with
# dask.config.set, or with variables such as DASK_SHOAL__PROGRESS=False.
shoal:
  progress: null  # true or false; null shows progress once a run has lasted a moment
  compile-notice: null  # true or false; null says so in commands, terminals and notebooks
  retry-delay: 100ms  # before an item's first retry; it doubles each time, up to 30 s
  stream-buffer: 64MB  # results that may wait for their reader before work pauses
  dashboard-address: "127.0.0.1:8787"  # another port is used if this one is taken
  dashboard-token: null  # lets others read a dashboard; null: a new one for each
  worker-writes: true  # workers that can see the checkpoint folder write large results there
  check-paths: true  # refuse a run whose items name files that a worker cannot see
  idle-timeout: 15s  # with max_jobs, a batch job that has not been needed for so long is ended
  state-folder: "~/.local/state/shoal"  # batch clusters' keys and logs; compute nodes must see it
  profiles: {}  # names for connect and --cluster, each with a `target` and its options
  max-unpacked: null  # what a compressed file may unpack to; null: 128MB, or 100 times its size
  tables:  # these settle an ambiguous file; null leaves each to be detected
    delimiter: null  # one character, "tab" or "space"
    decimal: null  # "." or ","
    date-order: null  # dmy, mdy or ymd
    encoding: null  # of text that is not Unicode; null: cp1252, if it looks like that
    sheet: null  # of a workbook: a name, or 1 for the first
    skip-rows: null  # lines above the header
