# Sooner than by default, so that the failures of the example job `flaky` do not pile up.
server {
  job_gc_interval   = "1m"
  eval_gc_threshold = "5m"

  history {
    compaction_interval = "5m"
  }
}
