# Goes into /etc/drayman, which the server and the agent both read. docs/configuration.md lists every key.

datacenter = "dc1"

client {
  meta {
    # rack = "r7"
  }

  # Kept back for the host.
  reserved {
    cpu            = 200
    memory         = 256
    reserved_ports = "22"
  }

  # With leave_on_terminate, stopping the agent first moves its work elsewhere. Without, its tasks keep running.
  # drain_on_shutdown {
  #   deadline = "10m"
  # }
}

# leave_on_terminate = true

# The example jobs need this. It lets whoever may submit a job run any command as the agent's user, which is root.
plugin "raw_exec" {
  config {
    enabled = false
  }
}

server {
  history {
    retention = "720h"

    backup {
      directory = "/var/lib/drayman/server/backups"
    }
  }
}
