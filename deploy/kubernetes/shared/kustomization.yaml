apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml, service.yaml, scaling.yaml, valkey.yaml]
images:
  - {name: chatmend, newTag: 0.4.0}  # add newName: where you pushed it
configMapGenerator:
  - name: chatmend
    literals:
      - CHATMEND_UPSTREAM=deepseek
      - CHATMEND_STORE=redis://chatmend-valkey:6379
      - CHATMEND_HOST=0.0.0.0
      - CHATMEND_ADMIN_PORT=8485
      - CHATMEND_SHUTDOWN_DELAY=10
      - CHATMEND_SHUTDOWN_TIMEOUT=600
