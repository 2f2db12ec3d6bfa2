apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: chatmend
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: chatmend}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 80}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: chatmend
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: chatmend}
