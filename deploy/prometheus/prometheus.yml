# For a Prometheus on the same computer. Merge it into yours.
rule_files:
  - motord.rules.yml

scrape_configs:
  - job_name: motord
    scrape_interval: 15s
    static_configs:
      - targets: ["127.0.0.1:8787"]
