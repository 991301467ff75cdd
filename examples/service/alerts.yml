# Prometheus alert rules for any coremax pool. Set the thresholds to suit your deadlines.
groups:
  - name: coremax
    rules:
      - alert: PoolSaturated
        expr: rate(coremax_busy_seconds_total[5m]) / avg_over_time(coremax_thread_limit[5m]) > 0.9
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Pool {{ $labels.pool }} is using over 90% of its threads' time."

      # This is the one for `task::pool()`, which does not know tokio's thread limit.
      - alert: PoolFallingBehind
        expr: coremax_longest_waiting_seconds > 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Tasks of pool {{ $labels.pool }} are waiting for over a second."

      - alert: PoolRefusing
        expr: >
          sum without (kind) (rate(coremax_tasks_failed_total{kind=~"rejected|discarded|timed_out"}[5m]))
          / rate(coremax_tasks_submitted_total[5m]) > 0.01
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "Pool {{ $labels.pool }} is refusing or timing out over 1% of its tasks."

      - alert: PoolTaskStuck
        expr: coremax_longest_running_seconds > 60
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "A task of pool {{ $labels.pool }} has run for over a minute."
