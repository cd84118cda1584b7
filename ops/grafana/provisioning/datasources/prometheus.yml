apiVersion: 1

datasources:
  - name: Prometheus
    # The dashboards name this.
    uid: prometheus
    type: prometheus
    access: proxy
    url: http://prometheus:9090
    isDefault: true
    editable: false
    jsonData:
      # Prometheus's scrape interval, from which Grafana derives $__rate_interval.
      timeInterval: 5s
