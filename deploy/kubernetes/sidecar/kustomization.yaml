apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml]
images:
  - {name: chatmend, newTag: 0.4.0}  # add newName: where you pushed it
configMapGenerator:
  - name: chatmend-sidecar
    literals:
      - CHATMEND_UPSTREAM=deepseek
      - CHATMEND_HOST=127.0.0.1
      - CHATMEND_ADMIN_HOST=0.0.0.0
      - CHATMEND_ADMIN_PORT=8485
      - CHATMEND_MAX_BUFFERED_BYTES=128MiB
      - CHATMEND_SHUTDOWN_TIMEOUT=600
