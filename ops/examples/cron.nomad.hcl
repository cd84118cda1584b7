# Reports on a node's disk at half past two every night. To see it run now:
#
#   drayman job run cron.nomad.hcl
#   drayman job periodic force --wait disk-report
job "disk-report" {
  type = "batch"

  periodic {
    crons            = ["30 2 * * *"]
    time_zone        = "Europe/Berlin"
    prohibit_overlap = true
  }

  group "reporter" {
    task "report" {
      driver = "raw_exec"

      config {
        command = "/bin/sh"
        args    = ["-c", "echo \"$NOMAD_JOB_ID on ${node.unique.name}\"; df -h ."]
      }

      resources {
        cpu    = 50
        memory = 16
      }
    }
  }
}
