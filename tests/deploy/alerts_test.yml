rule_files: [../../deploy/prometheus/alerts.yml]
tests:
  - input_series:
      - { series: 'potluck_work_queued{data="served"}', values: 1x40 }
      - { series: 'potluck_work_running{data="served"}', values: 1x10 0x30 }
      - { series: potluck_round_seconds_count, values: 3x40 }
      - { series: 'potluck_assignments_total{outcome="accepted"}', values: 0+2x40 }
      - { series: 'potluck_assignments_total{outcome="rejected"}', values: 0x20 0+3x20 }
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 20m
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 35m
        exp_samples:
          - { labels: '{alertname="PotluckWorkWaits"}', value: 1 }
          - { labels: '{alertname="PotluckRejections"}', value: 1 }
