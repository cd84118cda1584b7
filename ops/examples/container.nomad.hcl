job "container" {
  group "web" {
    network {
      port "http" {
        to = 8080
      }
    }

    task "httpd" {
      driver = "docker"

      config {
        image   = "busybox:1.36"
        command = "sh"
        args    = ["-c", "echo \"Hello from $NOMAD_ALLOC_NAME\" > /local/index.html; exec httpd -f -v -p $NOMAD_PORT_http -h /local"]
        ports   = ["http"]
        init    = true
      }

      resources {
        cpu    = 50
        memory = 16
      }
    }
  }
}
