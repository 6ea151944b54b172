apiVersion: 1
providers:
  - name: ocgl
    type: file
    options: {path: /etc/grafana/dashboards}
