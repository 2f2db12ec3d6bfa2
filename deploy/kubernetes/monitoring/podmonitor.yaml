# For the Prometheus Operator, which ignores the pods' annotations.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: chatmend
spec:
  selector:
    matchLabels: {chatmend/scrape: "true"}
  podMetricsEndpoints:
    - port: chatmend-admin
