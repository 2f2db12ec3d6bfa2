apiVersion: apps/v1
kind: Deployment
metadata:
  name: chatmend
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: chatmend}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: chatmend
        chatmend/scrape: "true"
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8485"
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 630  # above chatmend's shutdown_delay and shutdown_timeout together
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: chatmend
          image: chatmend
          envFrom:
            - configMapRef: {name: chatmend}
            - secretRef: {name: chatmend, optional: true}  # for CHATMEND_CLIENT_TOKEN and keys
          ports:
            - {name: http, containerPort: 8484}
            - {name: chatmend-admin, containerPort: 8485}
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 2560Mi}
          startupProbe:
            httpGet: {path: /healthz, port: chatmend-admin}
            periodSeconds: 1
            timeoutSeconds: 3
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: chatmend-admin}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: chatmend-admin}
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
