# CHATMEND_UPSTREAM=deepseek docker compose -f deploy/compose/compose.yaml up --build
name: chatmend

services:
  chatmend:
    build: ../..
    image: chatmend:0.4.0
    environment:
      CHATMEND_UPSTREAM: ${CHATMEND_UPSTREAM:-http://llama-server:8080/v1}
      CHATMEND_UNIQUE_CALL_IDS: ${CHATMEND_UNIQUE_CALL_IDS:-false}
      CHATMEND_CLIENT_TOKEN: ${CHATMEND_CLIENT_TOKEN:-}
      CHATMEND_STORE: ${CHATMEND_STORE:-}
      CHATMEND_SHUTDOWN_TIMEOUT: "120"
    ports: ["127.0.0.1:8484:8484"]
    extra_hosts: ["host.docker.internal:host-gateway"]
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 130s
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ../prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"  # as a viewer
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/chatmend.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ../grafana/provisioning:/etc/grafana/provisioning:ro
      - ../grafana/dashboard.json:/etc/grafana/dashboards/chatmend.json:ro
    restart: unless-stopped

  # MODEL=/path/to/model.gguf docker compose -f deploy/compose/compose.yaml --profile llama up --build
  llama-server:
    profiles: [llama]
    image: ghcr.io/ggml-org/llama.cpp:server
    command: ["-m", "/model.gguf", "--host", "0.0.0.0", "--port", "8080", "--jinja"]
    volumes:
      - type: bind
        source: ${MODEL:-./model.gguf}
        target: /model.gguf
        read_only: true

  # CHATMEND_UPSTREAM=deepseek CHATMEND_STORE=redis://valkey docker compose -f deploy/compose/compose.yaml --profile valkey up --build
  valkey:
    profiles: [valkey]
    image: valkey/valkey:9.1-alpine
    command: ["valkey-server", "--appendonly", "yes"]
    volumes: ["valkey:/data"]
    restart: unless-stopped

volumes:
  prometheus:
  valkey:
