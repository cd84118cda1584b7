# Times are short, so that nodes go down, and the log is collected and compacted, while the faults last.
server {
  min_heartbeat_ttl = "2s"
  heartbeat_grace   = "3s"

  heartbeat_brake {
    hold = "10s"
  }

  job_gc_interval         = "7s"
  job_gc_threshold        = "20s"
  eval_gc_threshold       = "20s"
  batch_eval_gc_threshold = "20s"
  deployment_gc_threshold = "20s"

  history {
    compaction_interval = "10s"
  }
}

client {
  cpu_total_compute = 8000
  memory_total_mb   = 8192
  disk_total_mb     = 100000
  network_interface = "eth0"

  eviction {
    hard                = { "memory.available" = "0" }
    pressure_transition = "2s"
  }
}

plugin "docker" {
  config {
    enabled = false
  }
}

plugin "raw_exec" {
  config {
    enabled = true
  }
}
