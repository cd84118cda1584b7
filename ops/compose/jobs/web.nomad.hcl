# Steady work, for drains and failures to move.
job "web" {
  group "web" {
    count = 6

    migrate {
      max_parallel     = 2
      min_healthy_time = "1s"
    }

    restart {
      interval = "10s"
      delay    = "1s"
      mode     = "delay"
    }

    task "serve" {
      driver = "raw_exec"

      config {
        command = "/bin/sh"
        args    = ["-c", "trap 'exit 0' INT; while true; do echo \"$(date) on ${node.unique.name}\"; sleep 5 & wait; done"]
      }

      resources {
        cpu    = 50
        memory = 32
      }
    }
  }
}
