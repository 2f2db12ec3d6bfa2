apiVersion: v1
kind: Service
metadata:
  name: chatmend
spec:
  selector: {app.kubernetes.io/name: chatmend}
  ports:
    - {name: http, port: 8484, targetPort: http}
