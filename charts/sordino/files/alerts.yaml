# A pod's failures count only from a floor, which is the same as on its status page.
groups:
  - name: sordino
    rules:
      - alert: SordinoAnomalyRate
        expr: |
          sum by (namespace, job, route, variant, kind) (rate(sordino_anomalies_total{SELECTOR}[5m]))
            / ignoring (kind) group_left
          sum by (namespace, job, route, variant) (rate(sordino_requests_total{SELECTOR}[5m]))
            > 0.01
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: '{{ $value | humanizePercentage }} of the requests of {{ $labels.variant }} have {{ $labels.kind }}'
          runbook: >-
            sordino status -l with the pods' labels names the callers, and each anomaly line in the
            log has a trace_id. Look for a release of that caller, or a change to the actions.

      - alert: SordinoAlwaysFiring
        expr: |
          (round(sum by (namespace, job, route, variant, kind) (increase(sordino_anomalies_total{SELECTOR}[5m]))) >= 20)
            / ignoring (kind) group_left ()
          sum by (namespace, job, route, variant) (increase(sordino_requests_total{SELECTOR}[5m]))
            >= 0.95
          or
          (round(sum by (namespace, job, route, variant, kind) (
            increase(sordino_anomalies_total{SELECTOR, kind=~"missing_posteriors|reset_posteriors|missing_field"}[5m])
          )) >= 20)
            / ignoring (kind) group_left ()
          sum by (namespace, job, route, variant) (increase(sordino_requests_total{SELECTOR}[5m]))
            >= 0.5
        for: 2m
        labels:
          severity: '{{ if eq $labels.kind "missing_posteriors" "reset_posteriors" "missing_field" }}critical{{ else }}warning{{ end }}'
        annotations:
          summary: '{{ $value | humanizePercentage }} of the requests of {{ $labels.variant }} have {{ $labels.kind }}'
          runbook: >-
            missing_posteriors and reset_posteriors are outages: the callers have lost their state,
            so check the store that they read it from. For every kind, sordino status -l with the
            pods' labels names the variant, its callers and the likely cause, however thinly its
            requests are spread over the pods.

      - alert: SordinoRequiredFieldMissing
        expr: |
          (
            sum by (namespace, job, route, variant, field, caller) (rate(sordino_missing_fields_total{SELECTOR}[5m])) * 300 >= 5
          ) / 300
            / ignoring (field, caller) group_left ()
          sum by (namespace, job, route, variant) (rate(sordino_requests_total{SELECTOR}[5m]))
            > 0.01
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.caller }} leaves {{ $labels.field }} out of {{ $value | humanizePercentage }} of the requests of {{ $labels.variant }}'
          runbook: >-
            The config requires this field. If it has a default, the service stays quiet and decides
            by that. Look for a release of this caller.

      - alert: SordinoServiceFailing
        expr: |
          sum by (namespace, job) (round(sum by (namespace, job, instance) (
            increase(sordino_responses_total{SELECTOR, treatment!="_none", origin="service", status=~"5.."}[5m])
          )) >= 5)
            /
          sum by (namespace, job) (increase(sordino_responses_total{SELECTOR, treatment!="_none", origin="service"}[5m]))
            >= 0.5
          or
          sum by (namespace, job) (round(sum by (namespace, job, instance) (
            increase(sordino_responses_total{SELECTOR, treatment!="_none", origin="service", status=~"4.."}[5m])
          )) >= 20)
            /
          sum by (namespace, job) (increase(sordino_responses_total{SELECTOR, treatment!="_none", origin="service"}[5m]))
            >= 0.5
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: 'The service fails or refuses {{ $value | humanizePercentage }} of the decision requests'
          runbook: >-
            sordino status -l with the pods' labels gives the most common status and the start. Read
            the service's own log. If sordino's edits were the cause, it would have suspended them.

      - alert: SordinoServerErrors
        expr: |
          sum by (namespace, job) (round(sum by (namespace, job, instance) (
            increase(sordino_responses_total{SELECTOR, treatment!="_none", origin="service", status=~"5.."}[5m])
          )) >= 15)
            /
          sum by (namespace, job) (increase(sordino_responses_total{SELECTOR, treatment!="_none", origin="service"}[5m]))
            >= 0.01
            < 0.5
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: 'The service answers {{ $value | humanizePercentage }} of the decision requests with a 5xx'
          runbook: >-
            Read the service's own log. sordino compares edited and unedited requests, and suspends
            its edits if they are the cause.

      - alert: SordinoEditsSuspended
        expr: |
          count by (namespace, job, route, variant) (sordino_edits_suspended{SELECTOR} == 1)
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: 'The service does not accept the edits of {{ $labels.variant }}, so {{ $value }} pods have stopped making them'
          runbook: >-
            Callers get their answers, but the guard's cost is back. The edits_suspended log line
            and the status page have the evidence. Take a sample with sordino record, and sordino
            replay --against shows the service's own answer to the edit. Mend the config or roll the
            service back, and edits resume by themselves. If the cause is changed, mode verify found that the
            edit changes the service's answers, and it tries again only in a new pod or with a new config.

      - alert: SordinoUninspectedShare
        expr: |
          sum by (namespace, job) (round(sum by (namespace, job, instance) (
            increase(sordino_uninspected_total{SELECTOR}[5m])
          )) >= 20)
            /
          sum by (namespace, job) (
            increase(sordino_uninspected_total{SELECTOR}[5m]) or increase(sordino_requests_total{SELECTOR}[5m])
          )
            >= 0.05
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: '{{ $value | humanizePercentage }} of the decision requests are forwarded uninspected'
          runbook: >-
            The service's own guard sees these. Break sordino_uninspected_total down by reason.
            For too_large raise limits.max_body_bytes, and for buffer_full limits.max_buffered_bytes
            with the memory limit. Any other reason is in what a caller sends.

      - alert: SordinoUpstreamErrors
        expr: |
          sum by (namespace, job, reason) (round(sum by (namespace, job, reason, instance) (
            increase(sordino_upstream_errors_total{SELECTOR}[5m])
          )) >= 5)
            / ignoring (reason) group_left
          sum by (namespace, job) (increase(sordino_responses_total{SELECTOR}[5m]))
            >= 0.01
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: '{{ $value | humanizePercentage }} of the requests fail at the service: {{ $labels.reason }}'
          runbook: >-
            Read the upstream_error log lines. For connect and timeout, the app is overloaded or
            has just stopped. For closed, it crashed, or upstream.idle_timeout is set above its
            keep-alive time-out.

      - alert: SordinoOverloaded
        expr: |
          sum by (namespace, job) (round(sum by (namespace, job, instance) (
            increase(sordino_requests_refused_total{SELECTOR, reason!="outsider"}[5m])
              or increase(sordino_connections_refused_total{SELECTOR}[5m])
          )) >= 5)
            /
          sum by (namespace, job) (increase(sordino_responses_total{SELECTOR}[5m]))
            >= 0.01
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: 'sordino has no room for {{ $value | humanizePercentage }} of the requests, and answers 503'
          runbook: >-
            sordino status and the overloaded log lines name the limit. If the service is slow,
            requests pile up in sordino, so look at its latency first. Otherwise add pods, or raise
            that limit with the container's memory.

      - alert: SordinoUpstreamDown
        expr: |
          min by (namespace, job, instance) (
            sordino_upstream_up{SELECTOR}
              and (max_over_time(sordino_upstream_up{SELECTOR}[15m]) == 1 or sordino_upstream_up{SELECTOR} offset 10m)
          ) == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: 'The service in {{ $labels.instance }} refuses connections, and so does sordino'
          runbook: >-
            Refused callers are not counted anywhere. The upstream_down log line has the error.
            Check that the app's container is running, and that it listens where upstream.url says.
            A service that has never been up gets 10 more minutes to start.

      - alert: SordinoReloadFailed
        expr: |
          min by (namespace, job) (sordino_config_last_reload_successful{SELECTOR}) == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The config file is not valid, and the old config is still in force
          runbook: >-
            The reload_failed log line lists the problems. Fix them or roll back now: a pod that
            starts with this file will not come up.

      - alert: SordinoJudgingNothing
        expr: |
          (
            round(sum by (namespace, job, instance) (
              increase(sordino_unmatched_posts_accepted_total{SELECTOR}[5m]) or increase(sordino_uninspected_total{SELECTOR}[5m])
            )) >= 100
            or
            round(sum by (namespace, job, instance) (
              increase(sordino_unmatched_posts_accepted_total{SELECTOR}[5m]) or increase(sordino_uninspected_total{SELECTOR}[5m])
            )) >= 20 unless on (job, instance) sordino_requests_total{SELECTOR} > 0
          )
            and on (job, instance) sordino_routes{SELECTOR} > 0
            unless on (job, instance) rate(sordino_requests_total{SELECTOR}[5m]) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.instance }} gets POSTs and judges none, so the guard sees them all'
          runbook: >-
            The judging_nothing log line and the status page name the most common path or reason.
            Correct the route's paths, or give it the schema of the bodies that callers send.

      - alert: SordinoNotScraped
        expr: |
          absent(sordino_build_info{SELECTOR})
            or
          (up{SELECTOR} == 0 and on (job, instance) last_over_time(sordino_build_info{SELECTOR}[1d]))
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: 'Prometheus gets no metrics from {{ or $labels.instance "any sordino" }}, so no other alert can fire'
          runbook: >-
            Unless the workload is scaled to zero, check that a PodMonitor selects its pods, and that
            no NetworkPolicy keeps Prometheus from the admin port. Meanwhile, sordino status -l with
            the pods' labels tells what is wrong.

      - alert: SordinoBypassed
        expr: |
          (
            sordino_build_info{SELECTOR}
              unless on (job, instance) rate(sordino_responses_total{SELECTOR}[5m]) > 0
          ) and (
            (sordino_build_info{SELECTOR} unless on (job, instance) sordino_responses_total{SELECTOR} > 0)
              or
            (sordino_build_info{SELECTOR} and on (job) avg by (job) (
              sum by (job, instance) (rate(sordino_responses_total{SELECTOR}[5m]))
            ) > 0.33)
          ) unless on (job, instance) sordino_upstream_up{SELECTOR} == 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.instance }} has never had a request, or has none while other pods do'
          runbook: >-
            If the app in that pod has traffic, callers go around sordino. Check that the Service's
            targetPort leads to ports.proxy, and that no caller dials the app's port itself.
