# Prometheus's rules for the metrics in docs/http.md. Scrape each node as the job `keyweir`, with `honor_labels: true`,
# since the metrics have a label `job` of their own.
groups:
  - name: keyweir
    rules:
      - alert: KeyweirNodeDown
        expr: up{job="keyweir"} == 0
        for: 1m
        annotations:
          summary: "{{ $labels.instance }} doesn't answer."
      - alert: KeyweirJobWaiting
        expr: max by (job, cause) (keyweir_job_waiting) == 1
        for: 1m
        annotations:
          summary: "Job {{ $labels.job }} can't work: {{ $labels.cause }}. See keyweir job show."
      - alert: KeyweirJobInexact
        expr: max by (job) (keyweir_job_inexact) == 1
        annotations:
          summary: "The results of job {{ $labels.job }} are not exact. See keyweir job show."
      - alert: KeyweirShortOfCopies
        expr: max(keyweir_groups_short_of_copies) > 0
        for: 10m
        annotations:
          summary: "{{ $value }} groups have fewer copies than their jobs ask for."
      - alert: KeyweirConnectorFailing
        expr: sum by (job, stage) (rate(keyweir_connector_retries_total[1m])) > 0
        for: 5m
        annotations:
          summary: "{{ $labels.stage }} of job {{ $labels.job }} keeps failing."
      - alert: KeyweirRecordsUnused
        expr: >-
          sum by (job) (rate(keyweir_rejects_total[10m]) + rate(keyweir_events_late_total[10m]))
          > 0.01 * sum by (job) (rate(keyweir_events_in_total[10m]))
        annotations:
          summary: "Over 1% of the records of job {{ $labels.job }} are rejected or late. See keyweir job rejects."
      - alert: KeyweirBackupFailed
        expr: increase(keyweir_backup_failures_total[1h]) > 0
        annotations:
          summary: "A scheduled backup of job {{ $labels.job }} has failed."
