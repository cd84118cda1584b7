job "hello" {
  type = "batch"

  group "greeter" {
    task "greet" {
      driver = "raw_exec"

      config {
        command = "/bin/echo"
        args    = ["Hello from ${NOMAD_ALLOC_NAME} on ${node.unique.name}"]
      }

      resources {
        cpu    = 50
        memory = 16
      }
    }
  }
}
