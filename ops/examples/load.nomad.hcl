# Runs on every node, also those that join later. A change goes to one node at a time.
job "load" {
  type = "system"

  update {
    max_parallel     = 1
    min_healthy_time = "1s"
    stagger          = "3s"
  }

  group "load" {
    task "report" {
      driver = "raw_exec"

      env {
        NODE     = "${node.unique.name}"
        INTERVAL = "10"
      }

      config {
        command = "/bin/sh"
        args    = ["-c", "while true; do echo \"$NODE $(cat /proc/loadavg)\"; sleep $INTERVAL; done"]
      }

      resources {
        cpu    = 20
        memory = 16
      }
    }
  }
}
