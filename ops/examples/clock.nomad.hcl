job "clock" {
  group "clock" {
    count = 2

    network {
      port "http" {}
    }

    task "tick" {
      driver = "raw_exec"

      config {
        command = "/bin/sh"
        args    = ["-c", "while true; do echo \"$(date) at $NOMAD_ADDR_http\"; sleep 1; done"]
      }

      resources {
        cpu    = 50
        memory = 16
      }
    }
  }
}
