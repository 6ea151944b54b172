# For `promtool test rules`. Each alert has a series that must fire it, and one that must not.
rule_files: [../../docker/prometheus/alerts.yml]

tests:
  - name: processes that are down
    interval: 1m
    input_series:
      - {series: 'up{job="ocgl-api", instance="a"}', values: 1 1 0x8}
      - {series: 'up{job="ocgl-api", instance="b"}', values: 1 1 0 1x7}
      - {series: 'ocgl_redis_up{instance="b"}', values: 1 1 1 1 1 1 0x4}
      - {series: 'ocgl_workers{instance="b"}', values: 1 1 1 1 1 1 0x4}
      - {series: 'ocgl_graph_workers{graph="served"}', values: 1x10}
      - {series: 'ocgl_graph_workers{graph="lost"}', values: 1 1 0x8}
      - {series: 'ocgl_learner_failed{graph="served"}', values: 0x10}
      - {series: 'ocgl_learner_failed{graph="broken"}', values: 0 0 1x8}
    promql_expr_test:
      - expr: &firing count by (alertname, graph, instance, server) (ALERTS{alertstate="firing"})
        eval_time: 2m
        exp_samples: []
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="OcglApiDown", instance="a"}', value: 1}
          - {labels: '{alertname="OcglWorkerDown", graph="lost"}', value: 1}
          - {labels: '{alertname="OcglLearnerFailed", graph="broken"}', value: 1}
    alert_rule_test:
      - alertname: OcglRedisDown
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The API can't reach Redis.
              action: Read Redis's log, and check that its disk has room.
      - alertname: OcglWorkerDown
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No worker is running.
              action: &start Read the workers' logs and start one. Until then, writes are stored as long as they fit within --backlog.
          - exp_labels: {severity: critical, graph: lost}
            exp_annotations: {summary: No worker serves lost., action: *start}

  - name: a service under strain
    interval: 1m
    input_series:
      - {series: 'ocgl_lag_seconds{graph="slow"}', values: 0+20x20}
      - {series: 'ocgl_lag_seconds{graph="burst"}', values: 0x17 90 0 0}
      - {series: 'ocgl_requests_total{route="nodes", status="200"}', values: 0+900x20}
      - {series: 'ocgl_requests_total{route="nodes", status="503"}', values: 0+100x20}
      - {series: 'ocgl_checkpoint_age_seconds{graph="unsaved"}', values: 0+60x20}
      - {series: 'ocgl_unsaved_entries{graph="unsaved"}', values: 0+5x20}
      - {series: 'ocgl_checkpoint_age_seconds{graph="idle"}', values: 0+60x20}
      - {series: 'ocgl_unsaved_entries{graph="idle"}', values: 0x20}
      - {series: 'ocgl_redis_memory_bytes{server="full"}', values: 75x20}
      - {series: 'ocgl_redis_memory_limit_bytes{server="full"}', values: 100x20}
      - {series: 'ocgl_redis_memory_bytes{server="roomy"}', values: 60x20}
      - {series: 'ocgl_redis_memory_limit_bytes{server="roomy"}', values: 100x20}
      - {series: 'ocgl_redis_memory_bytes{server="unlimited"}', values: 75x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 19m
        exp_samples:
          - {labels: '{alertname="OcglWorkerBehind", graph="slow"}', value: 1}
          - {labels: '{alertname="OcglErrors"}', value: 1}
          - {labels: '{alertname="OcglCheckpointStale", graph="unsaved"}', value: 1}
          - {labels: '{alertname="OcglStoreNearlyFull", server="full"}', value: 1}

  - name: bad input and failed probes are not the service's errors
    interval: 1m
    input_series:
      - {series: 'ocgl_requests_total{route="nodes", status="422"}', values: 0+900x20}
      - {series: 'ocgl_requests_total{route="nodes", status="503"}', values: 0+1x20}
      - {series: 'ocgl_requests_total{route="ready", status="503"}', values: 0+100x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 19m, exp_samples: []}

  - name: held nodes, until they are allowed to expire
    interval: 1m
    input_series:
      - {series: 'ocgl_held_nodes{graph="held", instance="a"}', values: 0 790x5 0x4}
      - {series: 'ocgl_held_nodes{graph="held", instance="b"}', values: 0 790x5 0x4}
      - {series: 'ocgl_held_nodes{graph="aging"}', values: 0x10}
    alert_rule_test:
      - alertname: OcglNodesHeld
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: warning, graph: held}
            exp_annotations:
              summary: held holds 790 nodes that a jump of its clock or an import would have expired.
              action: Check the times that you send, and the retention. To let the nodes expire, send POST /v1/graphs/held/resume.
      - {alertname: OcglNodesHeld, eval_time: 9m, exp_alerts: []}

  - name: inputs that drift for a while
    interval: 1m
    input_series:
      - {series: 'ocgl_drifting_inputs{graph="shop"}', values: 0 2x5 0x4}
      - {series: 'ocgl_drifting_inputs{graph="steady"}', values: 0x10}
    alert_rule_test:
      - alertname: OcglInputsDrifting
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: warning, graph: shop}
            exp_annotations:
              summary: 2 of the inputs of shop have clearly changed.
              action: Find their names under inputs.drifting in the graph's status, and check the program that sends them. If the change is meant, the alert ends once it has become the norm.
      - {alertname: OcglInputsDrifting, eval_time: 9m, exp_alerts: []}

  - name: drift, also where only a rare class's ranking shows it
    interval: 1m
    input_series:
      - {series: 'ocgl_balanced_accuracy_ratio{graph="drifting", window="recent"}', values: 0.7x20}
      - {series: 'ocgl_balanced_accuracy_ratio{graph="drifting", window="overall"}', values: 0.9x20}
      - {series: 'ocgl_balanced_accuracy_ratio{graph="steady", window="recent"}', values: 0.86x20}
      - {series: 'ocgl_balanced_accuracy_ratio{graph="steady", window="overall"}', values: 0.9x20}
      - {series: 'ocgl_balanced_accuracy_ratio{graph="rare", window="recent"}', values: 0.5x20}
      - {series: 'ocgl_balanced_accuracy_ratio{graph="rare", window="overall"}', values: 0.52x20}
      - {series: 'ocgl_average_precision_ratio{graph="rare", window="recent"}', values: 0.2x20}
      - {series: 'ocgl_average_precision_ratio{graph="rare", window="overall"}', values: 0.6x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 10m, exp_samples: []}
      - expr: *firing
        eval_time: 19m
        exp_samples:
          - {labels: '{alertname="OcglQualityFalling", graph="drifting"}', value: 1}
          - {labels: '{alertname="OcglQualityFalling", graph="rare"}', value: 1}
