apiVersion: 1

providers:
  - name: drayman
    folder: Drayman
    type: file
    allowUiUpdates: false
    options:
      path: /var/lib/grafana/dashboards
