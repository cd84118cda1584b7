# On every node, fills 32 MiB of disk in two minutes and then starts afresh.
job "cache" {
  type = "system"

  group "cache" {
    restart {
      interval = "10s"
      delay    = "1s"
      mode     = "delay"
    }

    task "fill" {
      driver = "raw_exec"

      config {
        command = "/bin/sh"
        args = ["-c", <<-SCRIPT
          trap 'exit 0' INT
          while true; do
            for part in 1 2 3 4 5 6 7 8; do
              head -c 4194304 /dev/zero >local/part-$part
              sleep 15 & wait
            done
            rm local/part-*
          done
        SCRIPT
        ]
      }

      resources {
        cpu    = 50
        memory = 64
      }
    }
  }
}
