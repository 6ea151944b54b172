global:
  scrape_interval: 10s
  evaluation_interval: 10s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: ocgl-api
    authorization: {credentials_file: /keys/read/key}
    static_configs:
      - targets: ["api:8000"]

  - job_name: ocgl-worker
    authorization: {credentials_file: /keys/read/key}
    dns_sd_configs:  # one address for each of the workers that --scale starts
      - {names: [worker], type: A, port: 9100, refresh_interval: 10s}
