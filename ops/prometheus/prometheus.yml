global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files:
  - /etc/prometheus/alerts.yml

scrape_configs:
  # The alerts and dashboards rely on this name.
  - job_name: drayman
    http_sd_configs:
      - url: http://gateway:4646/v1/drayman/targets
        refresh_interval: 10s
        # With ACLs on, give it a token that may read `agent` or `operator`:
        # authorization:
        #   credentials_file: /etc/prometheus/drayman-token
    metric_relabel_configs:
      # Each process names its service, and so does its target, for the sake of `up`.
      - action: labeldrop
        regex: exported_service
