# Fills the tasks' disk of agent-3, far beyond what it asks for, until it is evicted. It never writes over 256 MiB.
job "hog" {
  constraint {
    attribute = "${node.unique.name}"
    value     = "agent-3"
  }

  group "hog" {
    ephemeral_disk {
      size = 10
    }

    task "fill" {
      driver = "raw_exec"

      config {
        command = "/bin/sh"
        args = ["-c", <<-SCRIPT
          for part in $(seq 16); do
            head -c 16777216 /dev/zero >local/part-$part
            df -h . | tail -n 1
            sleep 1
          done
          exec sleep 3600
        SCRIPT
        ]
      }

      logs {
        max_files     = 1
        max_file_size = 1
      }

      resources {
        cpu    = 50
        memory = 32
      }
    }
  }
}
