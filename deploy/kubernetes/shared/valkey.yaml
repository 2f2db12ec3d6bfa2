# What the replicas share. It keeps nothing on disk: if it restarts, they write back what is in use.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: chatmend-valkey
spec:
  strategy: {type: Recreate}  # two at once would each get some of the entries
  selector:
    matchLabels: {app.kubernetes.io/name: chatmend-valkey}
  template:
    metadata:
      labels: {app.kubernetes.io/name: chatmend-valkey}
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: valkey
          image: valkey/valkey:9.1-alpine
          command: [valkey-server, --save, "", --protected-mode, "no", --maxmemory, 192mb]
          ports:
            - {name: valkey, containerPort: 6379}
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {memory: 256Mi}
          readinessProbe:
            tcpSocket: {port: valkey}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: Service
metadata:
  name: chatmend-valkey
spec:
  selector: {app.kubernetes.io/name: chatmend-valkey}
  ports:
    - {name: valkey, port: 6379, targetPort: valkey}
---
# It holds the models' reasoning and has no password, so only chatmend may reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: chatmend-valkey
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: chatmend-valkey}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: chatmend}
      ports:
        - {port: 6379}
