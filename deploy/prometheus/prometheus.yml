# prometheus --config.file=deploy/prometheus/prometheus.yml
global:
  scrape_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: potluck
    # Off loopback the coordinator speaks TLS with a certificate of its own. Then add:
    #   scheme: https
    #   tls_config: { insecure_skip_verify: true }
    static_configs:
      - targets: ["127.0.0.1:7451"]
