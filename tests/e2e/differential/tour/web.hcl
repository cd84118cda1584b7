variable "release" {
  default = "1"
}

variable "canary" {
  default = 0
}

job "web" {
  meta {
    team = "shop"
  }

  constraint {
    attribute = "${attr.kernel.name}"
    value     = "linux"
  }

  group "web" {
    count = 2

    update {
      max_parallel     = 2
      canary           = var.canary
      min_healthy_time = "100ms"
      health_check     = "task_states"
    }

    scaling {
      min = 1
      max = 4
    }

    network {
      port "http" {}
    }

    service {
      name     = "web"
      provider = "nomad"
      port     = "http"
      tags     = ["shop"]
    }

    task "server" {
      driver = "raw_exec"

      config {
        command = "/bin/sh"
        args    = ["-c", "trap '' HUP; echo hello $RELEASE; exec sleep 600"]
      }

      env {
        RELEASE = var.release
      }

      template {
        data        = "release {{ env \"RELEASE\" }}\n"
        destination = "local/page.txt"
      }

      resources {
        cpu    = 50
        memory = 32
      }
    }
  }
}
