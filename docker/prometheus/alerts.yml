# Each of a graph's workers, and each API host, reports the same figure. The rules use min and max to get one value.
groups:
  - name: ocgl-service
    rules:
      - alert: OcglApiDown
        expr: up{job="ocgl-api"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The API at {{ $labels.instance }} can't be scraped.
          action: Read the API's log and start it again. If it is running, check that Prometheus has the right read key.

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
          action: Read the workers' logs and start one. Until then, writes are stored as long as they fit within --backlog.

      - alert: OcglWorkerBehind
        expr: max by (graph) (max_over_time(ocgl_lag_seconds[1m])) > 30
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: A worker is {{ $value | humanizeDuration }} behind on {{ $labels.graph }}.
          action: Send larger batches, lower the fan-out, or add workers until this graph has one to itself.

      - alert: OcglErrors
        expr: |
          sum(rate(ocgl_requests_total{status=~"429|5..", route!~"health|ready|metrics"}[5m]))
            / sum(rate(ocgl_requests_total{route!~"health|ready|metrics"}[5m])) > 0.02
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: '{{ $value | humanizePercentage }} of the requests fail.'
          action: Look at the errors by status. 429 means that a worker is too far behind, 503 that Redis or a worker is not available, and 507 that Redis is full.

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
          action: Check the times that you send, and the retention. To let the nodes expire, send POST /v1/graphs/{{ $labels.graph }}/resume.

      - alert: OcglInputsDrifting
        expr: max by (graph) (ocgl_drifting_inputs) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: '{{ $value }} of the inputs of {{ $labels.graph }} have clearly changed.'
          action: Find their names under inputs.drifting in the graph's status, and check the program that sends them. If the change is meant, the alert ends once it has become the norm.

      # This uses balanced accuracy and average precision, because plain accuracy stays high when only a rare class
      # is predicted wrongly.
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
          action: Find the classes whose recall fell, and check their features and labels. If the data has really changed, set half_life so that old labels count for less.
