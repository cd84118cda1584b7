data_dir = "/var/lib/drayman"

# A container's tasks end with it, so a stop must move them first.
leave_on_terminate = true

client {
  # With these two, a stop fits into stop_grace_period.
  max_kill_timeout = "30s"

  drain_on_shutdown {
    deadline = "10s"
  }

  # The tasks' disk has 256 MiB. More is offered, because a job asks for 300 MB unless it says otherwise.
  disk_total_mb = 10000

  eviction {
    pressure_transition = "30s"
  }
}

plugin "raw_exec" {
  config {
    enabled = true
  }
}

plugin "docker" {
  config {
    enabled = false
  }
}
