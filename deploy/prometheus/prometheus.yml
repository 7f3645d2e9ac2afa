# Beside this file:
#   onecron ca > onecron-ca.pem
#   onecron token create prometheus --scope read > onecron-token
rule_files: [alerts.yml]

scrape_configs:
  - job_name: onecron
    scrape_interval: 15s
    scheme: https
    tls_config:
      ca_file: onecron-ca.pem
      # Every node's certificate has this name, whatever its address.
      server_name: onecron
    authorization:
      credentials_file: onecron-token
    static_configs:
      - targets: ["10.0.0.1:7700", "10.0.0.2:7700", "10.0.0.3:7700"]
