      - alert: SordinoGuardStillFiring
        expr: |
          sum by (namespace, pod) (rate(GUARD_METRIC[5m])) > 0
            and on (namespace, pod) min_over_time(sordino_enforcing{SELECTOR}[10m]) == 1
            unless on (namespace, pod) rate(sordino_guard_warnings_total{SELECTOR, outcome="would_avoid"}[10m]) > 0
            unless on (namespace, pod) rate(sordino_control_requests_total{SELECTOR}[10m]) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: 'The guard in {{ $labels.pod }} still fires, although sordino enforces there'
          runbook: >-
            If sordino_guard_warnings_total{outcome="remaining"} moves too, a rule lets these
            requests through: the status page shows which. If it does not, callers go around
            sordino, or the config's posteriors field or actions are not the service's. Test them
            with sordino replay --against and --guard-metric.
