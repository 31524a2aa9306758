groups:
  - name: potluck
    rules:
      - alert: PotluckDown
        expr: up{job="potluck"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The coordinator does not answer. Start it with `coordinator serve`.

      - alert: PotluckStorageRefuses
        expr: potluck_storage_trouble == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: The coordinator cannot write, so all jobs are paused. `coordinator status` says why.

      - alert: PotluckWorkWaits
        expr: >
          sum without (data) (potluck_work_queued) > 0
          and sum without (data) (max_over_time(potluck_work_running[5m])) == 0
          and increase(potluck_round_seconds_count[5m]) == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: A job waits, and no device is working. `coordinator status` says what for.

      - alert: PotluckRejections
        expr: >
          sum without (outcome) (increase(potluck_assignments_total{outcome=~"rejected|diverged"}[30m]))
          > 0.2 * sum without (outcome) (increase(potluck_assignments_total[30m]))
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Over a fifth of the updates are rejected. The dashboard's Fleet page shows whose.

      - alert: PotluckQuarantine
        expr: potluck_devices{state="quarantined"} > 0
        labels: { severity: info }
        annotations:
          summary: A device is quarantined. See `coordinator devices`.
