# Change GREETING and run this again: one canary starts beside the two replicas, and
# `drayman deployment promote web` rolls the change out. It needs python3 on the nodes.
job "web" {
  group "web" {
    count = 2

    update {
      canary            = 1
      min_healthy_time  = "2s"
      healthy_deadline  = "1m"
      progress_deadline = "2m"
      auto_revert       = true
    }

    network {
      port "http" {}
    }

    service {
      name        = "web"
      provider    = "nomad"
      port        = "http"
      tags        = ["live"]
      canary_tags = ["canary"]

      check {
        type     = "http"
        path     = "/"
        interval = "1s"
        timeout  = "1s"
      }
    }

    task "server" {
      driver         = "raw_exec"
      shutdown_delay = "1s"

      env {
        GREETING = "Hello"
      }

      config {
        command = "/bin/sh"
        args = ["-c", <<-SCRIPT
          cd "$NOMAD_TASK_DIR" && echo "$GREETING from $NOMAD_ALLOC_NAME" > index.html
          exec python3 -m http.server --bind "$NOMAD_IP_http" "$NOMAD_PORT_http"
        SCRIPT
        ]
      }

      resources {
        cpu    = 100
        memory = 64
      }
    }
  }
}
