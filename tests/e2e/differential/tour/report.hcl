job "report" {
  type = "batch"

  parameterized {
    meta_required = ["month"]
  }

  group "main" {
    task "main" {
      driver = "raw_exec"

      config {
        command = "/bin/echo"
        args    = ["done"]
      }
    }
  }
}
