global:
  scrape_interval: 15s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: chatmend
    static_configs:
      - targets: ["chatmend:8484"]
