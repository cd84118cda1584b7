variable "release" {
  default = "1"
}

variable "canary" {
  default = 0
}

variable "health" {
  default = "checks"
}

job "web" {
  meta {
    team = "shop"
  }

  constraint {
    attribute = "${node.unique.name}"
    value     = "agent-1"
  }

  group "main" {
    count = 2

    update {
      max_parallel     = 2
      canary           = var.canary
      min_healthy_time = "10ms"
      health_check     = var.health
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

      meta {
        tier = "front"
      }

      check {
        type     = "script"
        task     = "main"
        command  = "/bin/true"
        interval = "1h"
        timeout  = "1m"
      }
    }

    task "main" {
      driver = "raw_exec"

      config {
        command = "/bin/sh"
        args    = ["-c", "trap '' HUP; echo hello; exec sleep 3600"]
      }

      env {
        RELEASE = var.release
      }

      template {
        data        = "{{ with nomadVar \"nomad/jobs/web\" }}{{ .password }}{{ end }}"
        destination = "local/page.txt"
        change_mode = "script"
        splay       = "1ms"

        change_script {
          command = "/bin/true"
        }
      }

      action "greet" {
        command = "/bin/echo"
        args    = ["hello"]
      }
    }
  }
}
