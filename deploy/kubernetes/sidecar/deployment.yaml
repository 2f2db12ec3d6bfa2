apiVersion: apps/v1
kind: Deployment
metadata:
  name: agent
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: agent}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: agent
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
      initContainers:
        # A native sidecar (Kubernetes 1.29 or later) starts before the agent, and stops after it.
        - name: chatmend
          image: chatmend
          restartPolicy: Always
          envFrom:
            - configMapRef: {name: chatmend-sidecar}
          ports:
            - {name: chatmend-admin, containerPort: 8485}
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 2Gi}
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
      containers:
        # A stand-in that only waits. Put your agent's image here, and remove the command.
        - name: agent
          image: chatmend
          command: [sh, -c, 'trap "exit 0" TERM; sleep infinity & wait']  # As process 1, sleep would ignore SIGTERM.
          env:
            - {name: OPENAI_BASE_URL, value: "http://127.0.0.1:8484/v1"}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
