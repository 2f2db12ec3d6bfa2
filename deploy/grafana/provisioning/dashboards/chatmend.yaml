apiVersion: 1
providers:
  - name: chatmend
    type: file
    options: {path: /etc/grafana/dashboards}
