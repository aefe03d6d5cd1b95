# The parts to add to your prometheus.yml. The aggregate token is all that it needs.
rule_files: [rules.yml]

scrape_configs:
  - job_name: mobstream
    scrape_interval: 30s
    authorization:
      credentials_file: /etc/prometheus/mobstream-http.token
    static_configs:
      - targets: ["127.0.0.1:8750"]
