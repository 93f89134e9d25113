# Scrapes the cluster that `npm start` runs. For your own, list each node's admin address.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: raft-meta
    static_configs:
      - targets: ["127.0.0.1:28101", "127.0.0.1:28201", "127.0.0.1:28301"]
        labels:
          # The alerts and the dashboard tell clusters apart by this label.
          cluster: local
