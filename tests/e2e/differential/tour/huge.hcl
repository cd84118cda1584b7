job "huge" {
  type = "batch"

  group "main" {
    task "main" {
      driver = "raw_exec"

      config {
        command = "/bin/echo"
        args    = ["done"]
      }

      resources {
        memory = 10000000
      }
    }
  }
}
