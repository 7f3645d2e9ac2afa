rule_files: [../../deploy/prometheus/alerts.yml]

tests:
  # All is well for ten minutes, and then everything goes wrong.
  - interval: 1m
    input_series:
      - {series: 'up{job="onecron",instance="a"}', values: 1x30}
      - {series: 'up{job="onecron",instance="b"}', values: 1x10 0x20}
      - {series: 'onecron_is_leader{job="onecron",instance="a"}', values: 1x10 0x20}
      - {series: 'onecron_has_leader{job="onecron",instance="a"}', values: 1x30}
      - {series: 'onecron_unfit{job="onecron",instance="a"}', values: 0x10 1x20}
      - {series: 'onecron_clock_offset_seconds{job="onecron",instance="a"}', values: 0.01x10 -30x20}
      - {series: 'onecron_job_failing{job="onecron",instance="a",name="backup"}', values: 0x10 1x20}
      - {series: 'onecron_job_overdue_seconds{job="onecron",instance="a",name="backup"}', values: 0x10 60+60x20}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 10m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="OnecronJobOverdue"}', value: 1}
          - {labels: '{alertname="OnecronJobFailing"}', value: 1}
          - {labels: '{alertname="OnecronNoLeader"}', value: 1}
          - {labels: '{alertname="OnecronNodeDown"}', value: 1}
          - {labels: '{alertname="OnecronClockOff"}', value: 1}
          - {labels: '{alertname="OnecronNodeUnfit"}', value: 1}
