job "nightly" {
  type = "batch"

  periodic {
    crons            = ["0 3 29 2 *"]
    time_zone        = "Europe/Berlin"
    prohibit_overlap = true
  }

  group "main" {
    task "main" {
      driver = "raw_exec"

      config {
        command = "/bin/echo"
        args    = ["done"]
      }
    }
  }
}
