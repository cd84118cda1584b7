# Counts the words of each text that it is given:
#
#   drayman job run batch.nomad.hcl
#   echo "to be or not to be" | drayman job dispatch --wait --meta title=hamlet count-words -
job "count-words" {
  type = "batch"

  parameterized {
    payload       = "required"
    meta_required = ["title"]
  }

  group "counter" {
    task "count" {
      driver = "raw_exec"

      dispatch_payload {
        file = "text.txt"
      }

      config {
        command = "/bin/sh"
        args    = ["-c", "echo \"$NOMAD_META_title has $(wc -w < \"$NOMAD_TASK_DIR/text.txt\") words\""]
      }

      resources {
        cpu    = 50
        memory = 16
      }
    }
  }
}
