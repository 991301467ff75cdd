# Run with: promtool test rules examples/service/alerts.test.yml
# Each alert must fire for the pool "bad", and not for the pool "good".
rule_files:
  - alerts.yml
tests:
  - interval: 1m
    input_series:
      - { series: 'coremax_thread_limit{pool="bad"}', values: 4x20 }
      - { series: 'coremax_thread_limit{pool="good"}', values: 4x20 }
      - { series: 'coremax_busy_seconds_total{pool="bad"}', values: 0+235x20 }
      - { series: 'coremax_busy_seconds_total{pool="good"}', values: 0+120x20 }
      - { series: 'coremax_tasks_submitted_total{pool="bad"}', values: 0+1000x20 }
      - { series: 'coremax_tasks_submitted_total{pool="good"}', values: 0+1000x20 }
      - { series: 'coremax_tasks_failed_total{pool="bad",kind="rejected"}', values: 0+6x20 }
      - { series: 'coremax_tasks_failed_total{pool="bad",kind="timed_out"}', values: 0+6x20 }
      - { series: 'coremax_tasks_failed_total{pool="good",kind="rejected"}', values: 0+1x20 }
      - { series: 'coremax_tasks_failed_total{pool="good",kind="cancelled"}', values: 0+50x20 }
      - { series: 'coremax_longest_running_seconds{pool="bad"}', values: 0+60x20 }
      - { series: 'coremax_longest_running_seconds{pool="good"}', values: 2x20 }
      - { series: 'coremax_longest_waiting_seconds{pool="bad"}', values: 3x20 }
      - { series: 'coremax_longest_waiting_seconds{pool="good"}', values: 0x18 3 3 }
    alert_rule_test:
      - eval_time: 20m
        alertname: PoolFallingBehind
        exp_alerts:
          - exp_labels: { pool: bad, severity: warning }
            exp_annotations: { summary: "Tasks of pool bad are waiting for over a second." }
      - eval_time: 20m
        alertname: PoolSaturated
        exp_alerts:
          - exp_labels: { pool: bad, severity: warning }
            exp_annotations: { summary: "Pool bad is using over 90% of its threads' time." }
      - eval_time: 20m
        alertname: PoolRefusing
        exp_alerts:
          - exp_labels: { pool: bad, severity: critical }
            exp_annotations: { summary: "Pool bad is refusing or timing out over 1% of its tasks." }
      - eval_time: 20m
        alertname: PoolTaskStuck
        exp_alerts:
          - exp_labels: { pool: bad, severity: warning }
            exp_annotations: { summary: "A task of pool bad has run for over a minute." }
