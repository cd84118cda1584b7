# Fails every 20 seconds and is replaced, so that there is always something to see.
job "flaky" {
  group "flaky" {
    restart {
      attempts = 0
    }

    reschedule {
      delay          = "5s"
      delay_function = "constant"
    }

    migrate {
      min_healthy_time = "1s"
    }

    task "fail" {
      driver = "raw_exec"

      config {
        command = "/bin/sh"
        args    = ["-c", "trap 'exit 0' INT; sleep 20 & wait; echo 'failing on purpose' >&2; exit 1"]
      }

      resources {
        cpu    = 50
        memory = 32
      }
    }
  }
}
