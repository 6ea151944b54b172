# A graph's replicas, and several API hosts, each report the same figure; hence the min and max.
groups:
  - name: ocgl-service
    rules:
      - alert: OcglApiDown
        expr: up{job="ocgl-api"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The API at {{ $labels.instance }} can't be scraped.
          action: Read its log and start it again. If it is running, check Prometheus's read key.

      - alert: OcglRedisDown
        expr: min(ocgl_redis_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The API can't reach Redis.
          action: Read Redis's log, and check that its disk has room.

      - alert: OcglWorkerDown
        expr: max by (graph) (ocgl_graph_workers) == 0 or max(ocgl_workers) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No worker {{ if $labels.graph }}serves {{ $labels.graph }}{{ else }}is running{{ end }}.
          action: Read the workers' logs and start one. Writes are kept meanwhile, up to the backlog.

      - alert: OcglWorkerBehind
        expr: max by (graph) (max_over_time(ocgl_lag_seconds[1m])) > 30
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: A worker is {{ $value | humanizeDuration }} behind on {{ $labels.graph }}.
          action: Send larger batches, lower the fan-out, or add workers so that the graph has its own.

      - alert: OcglErrors
        expr: |
          sum(rate(ocgl_requests_total{status=~"429|5..", route!~"health|ready|metrics"}[5m]))
            / sum(rate(ocgl_requests_total{route!~"health|ready|metrics"}[5m])) > 0.02
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: '{{ $value | humanizePercentage }} of the requests fail.'
          action: See which status it is. 429 is a backlog, 503 Redis or a worker away, 507 a full store.

      - alert: OcglCheckpointStale
        expr: max by (graph) (ocgl_checkpoint_age_seconds > 600 and ocgl_unsaved_entries > 0)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.graph }} has had no checkpoint for {{ $value | humanizeDuration }}.'
          action: Look for "put off" in the worker's log. Nothing is lost, but a restart will take longer.

      - alert: OcglStoreNearlyFull
        expr: max by (server) (ocgl_redis_memory_bytes / ocgl_redis_memory_limit_bytes) > 0.7
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.server }} uses {{ $value | humanizePercentage }} of its memory; writes stop at 80%.'
          action: Raise maxmemory, set a retention, or delete a graph.

  - name: ocgl-learning
    rules:
      - alert: OcglLearnerFailed
        expr: max by (graph) (ocgl_learner_failed) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The learner of {{ $labels.graph }} has stopped.
          action: Read the error in the graph's status, then change its settings to learn again.

      - alert: OcglNodesHeld
        expr: max by (graph) (ocgl_held_nodes) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.graph }} holds {{ $value | humanize }} nodes that a jump of its clock or an import would have expired.'
          action: Check the times that you send, and the retention. To let the nodes go, POST /v1/graphs/{{ $labels.graph }}/resume.

      # Plain accuracy would stay high while a rare class is lost.
      - alert: OcglQualityFalling
        expr: |
          max by (graph) (ocgl_balanced_accuracy_ratio{window="recent"})
            < 0.9 * max by (graph) (ocgl_balanced_accuracy_ratio{window="overall"})
          or
          max by (graph) (ocgl_average_precision_ratio{window="recent"})
            < 0.7 * max by (graph) (ocgl_average_precision_ratio{window="overall"})
            unless max by (graph) (ocgl_classes) > 5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The recent predictions of {{ $labels.graph }} are worse than its earlier ones.
          action: See which classes fell, and check their features and labels. If the world has changed, set half_life.
