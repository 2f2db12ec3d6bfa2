apiVersion: v1
kind: Service
metadata:
  name: chatmend
spec:
  selector: {app.kubernetes.io/name: chatmend}
  sessionAffinity: ClientIP  # recalled reasoning and learned cures live in one replica's memory
  ports:
    - {name: http, port: 8484, targetPort: http}
