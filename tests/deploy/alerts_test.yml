rule_files: [../../deploy/prometheus/alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - { series: 'potluck_work_queued{data="served"}', values: 1x40 }
      - { series: 'potluck_work_running{data="served"}', values: 1x10 0x30 }
      - { series: potluck_round_seconds_count, values: 3x40 }
      - { series: 'potluck_assignments_total{outcome="accepted"}', values: 0+2x40 }
      - { series: 'potluck_assignments_total{outcome="rejected"}', values: 0x20 0+3x20 }
    alert_rule_test:
      - { eval_time: 20m, alertname: PotluckWorkWaits }
      - { eval_time: 20m, alertname: PotluckRejections }
      - eval_time: 35m
        alertname: PotluckWorkWaits
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: A job waits, and no device is working. `coordinator status` says what for.
      - eval_time: 35m
        alertname: PotluckRejections
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: Over a fifth of the updates are rejected. The dashboard's Fleet page shows whose.
