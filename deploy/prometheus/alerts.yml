groups:
  - name: onecron
    rules:
      # Every node reports every job. The one that is most up to date counts.
      - alert: OnecronJobOverdue
        expr: min by (job, name) (onecron_job_overdue_seconds) > 300
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.name }} has a firing that has not started; see `onecron why {{ $labels.name }}`"
      - alert: OnecronJobFailing
        expr: max by (job, name) (onecron_job_failing and on (job, instance) onecron_has_leader == 1) == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }} did not succeed; see `onecron why {{ $labels.name }}`"
      - alert: OnecronNoLeader
        expr: max by (job) (up{job="onecron"}) unless on (job) onecron_is_leader == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The cluster has no leader, so no job starts; see `onecron status`"
      - alert: OnecronNodeDown
        expr: up{job="onecron"} == 0 or onecron_has_leader == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is down or cut off"
      - alert: OnecronNodeUnfit
        expr: onecron_unfit == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} takes no firings; `onecron status` says why"
      - alert: OnecronClockOff
        expr: abs(onecron_clock_offset_seconds) > 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The clock of {{ $labels.instance }} is off; check NTP there"
      - alert: OnecronUndeliverable
        expr: onecron_undeliverable > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Alerts or mail from {{ $labels.instance }} do not arrive; `onecron status` says why"
