# For `promtool test rules`. Each alert has series that must fire it, and series that must not.
rule_files: [rules.yaml]
evaluation_interval: 1m

tests:
  - name: anomalies
    interval: 1m
    input_series:
      - &scraped {series: 'sordino_build_info{job="prod/ads-sordino", instance="z"}', values: 1x30}
      - &busy {series: 'sordino_responses_total{job="prod/ads-sordino", instance="z"}', values: 0+1x30}
      - {series: 'sordino_requests_total{job="prod/ads-sordino", variant="lost"}', values: 0+600x30}
      - {series: 'sordino_anomalies_total{job="prod/ads-sordino", variant="lost", kind="missing_posteriors"}', values: 0+600x30}
      - {series: 'sordino_requests_total{job="prod/ads-sordino", variant="some"}', values: 0+600x30}
      - {series: 'sordino_anomalies_total{job="prod/ads-sordino", variant="some", kind="partial_posteriors"}', values: 0+30x30}
      - {series: 'sordino_requests_total{job="prod/ads-sordino", variant="few"}', values: 0+600x30}
      - {series: 'sordino_anomalies_total{job="prod/ads-sordino", variant="few", kind="partial_posteriors"}', values: 0+3x30}
      - {series: 'sordino_requests_total{job="prod/ads-sordino", variant="rare"}', values: 0+2x30}
      - {series: 'sordino_anomalies_total{job="prod/ads-sordino", variant="rare", kind="unknown_variant"}', values: 0+2x30}
      - {series: 'sordino_requests_total{job="other", variant="theirs"}', values: 0+600x30}
      - {series: 'sordino_anomalies_total{job="other", variant="theirs", kind="unknown_variant"}', values: 0+600x30}
    promql_expr_test:
      - expr: count by (alertname, variant, severity) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="SordinoAlwaysFiring", variant="lost", severity="critical"}', value: 1}
          - {labels: '{alertname="SordinoAnomalyRate", variant="lost", severity="warning"}', value: 1}
          - {labels: '{alertname="SordinoAnomalyRate", variant="some", severity="warning"}', value: 1}
          - {labels: '{alertname="SordinoAnomalyRate", variant="rare", severity="warning"}', value: 1}

  - name: faults
    interval: 1m
    input_series:
      - *scraped
      - *busy
      - {series: 'sordino_enforcing{job="prod/ads-sordino", instance="a"}', values: 1x30}
      - {series: 'sordino_responses_total{job="prod/ads-sordino", instance="a", treatment="fill", origin="service", status="200"}', values: 0+540x30}
      - {series: 'sordino_responses_total{job="prod/ads-sordino", instance="a", treatment="fill", origin="service", status="500"}', values: 0+60x30}
      - {series: 'sordino_upstream_errors_total{job="prod/ads-sordino", reason="connect"}', values: 0+60x30}
      - {series: 'sordino_requests_total{job="prod/ads-sordino", variant="a"}', values: 0+540x30}
      - {series: 'sordino_uninspected_total{job="prod/ads-sordino", reason="too_large"}', values: 0+60x30}
      - {series: 'sordino_config_last_reload_successful{job="prod/ads-sordino"}', values: 1x5 0x25}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="SordinoServerErrors"}', value: 1}
          - {labels: '{alertname="SordinoUpstreamErrors"}', value: 1}
          - {labels: '{alertname="SordinoUninspectedShare"}', value: 1}
          - {labels: '{alertname="SordinoReloadFailed"}', value: 1}

  - name: 401s, scanners, traces of faults, and a few failures in each of many pods
    interval: 1m
    input_series:
      - *scraped
      - *busy
      - {series: 'sordino_responses_total{job="prod/ads-sordino", instance="a", treatment="fill", origin="service", status="200"}', values: 0+600x30}
      - {series: 'sordino_responses_total{job="prod/ads-sordino", instance="a", treatment="fill", origin="service", status="401"}', values: 0+60x30}
      - {series: 'sordino_responses_total{job="prod/ads-sordino", instance="a", treatment="_none", origin="service", status="404"}', values: 0+6000x30}
      - {series: 'sordino_responses_total{job="prod/ads-sordino", instance="b", treatment="fill", origin="service", status="500"}', values: 0+2.8x30}
      - {series: 'sordino_responses_total{job="prod/ads-sordino", instance="c", treatment="fill", origin="service", status="500"}', values: 0+2.8x30}
      - {series: 'sordino_responses_total{job="prod/ads-sordino", instance="d", treatment="fill", origin="service", status="500"}', values: 0+2.8x30}
      - {series: 'sordino_upstream_errors_total{job="prod/ads-sordino", reason="closed"}', values: 0+1x30}
      - {series: 'sordino_requests_total{job="prod/ads-sordino", variant="a"}', values: 0+600x30}
      - {series: 'sordino_uninspected_total{job="prod/ads-sordino", reason="too_large"}', values: 0+6x30}
      - {series: 'sordino_config_last_reload_successful{job="prod/ads-sordino"}', values: 1x30}
    promql_expr_test:
      - expr: ALERTS
        eval_time: 25m
        exp_samples: []

  - name: judging nothing
    interval: 1m
    input_series:
      - *scraped
      - *busy
      - {series: 'sordino_routes{job="prod/ads-sordino", instance="typo"}', values: 1x30}
      - {series: 'sordino_routes{job="prod/ads-sordino", instance="forwards"}', values: 0x30}
      - {series: 'sordino_routes{job="prod/ads-sordino", instance="judges"}', values: 1x30}
      - {series: 'sordino_routes{job="prod/ads-sordino", instance="quiet"}', values: 1x30}
      - {series: 'sordino_unmatched_posts_accepted_total{job="prod/ads-sordino", instance="typo"}', values: 0+600x30}
      - {series: 'sordino_unmatched_posts_accepted_total{job="prod/ads-sordino", instance="forwards"}', values: 0+600x30}
      - {series: 'sordino_unmatched_posts_accepted_total{job="prod/ads-sordino", instance="judges"}', values: 0+600x30}
      - {series: 'sordino_unmatched_posts_accepted_total{job="prod/ads-sordino", instance="quiet"}', values: 0+2x30}
      - {series: 'sordino_requests_total{job="prod/ads-sordino", instance="typo", variant="a"}', values: 5x30}
      - {series: 'sordino_requests_total{job="prod/ads-sordino", instance="judges", variant="a"}', values: 0+6x30}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="SordinoJudgingNothing", instance="typo"}', value: 1}

  - name: judging nothing, because no body can be read
    interval: 1m
    input_series:
      - *scraped
      - *busy
      - {series: 'sordino_routes{job="prod/ads-sordino", instance="binary"}', values: 1x30}
      - {series: 'sordino_unmatched_posts_accepted_total{job="prod/ads-sordino", instance="binary"}', values: 0x30}
      - {series: 'sordino_uninspected_total{job="prod/ads-sordino", instance="binary", reason="not_utf8"}', values: 0+600x30}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertname="SordinoJudgingNothing", alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="SordinoJudgingNothing", instance="binary"}', value: 1}

  - name: a pod with no requests beside a busy one
    interval: 1m
    input_series:
      - {series: 'sordino_build_info{job="prod/ads-sordino", instance="busy"}', values: 1x30}
      - {series: 'sordino_build_info{job="prod/ads-sordino", instance="left"}', values: 1x30}
      - {series: 'sordino_responses_total{job="prod/ads-sordino", instance="busy"}', values: 0+600x30}
      - {series: 'sordino_responses_total{job="prod/ads-sordino", instance="left"}', values: 900x30}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="SordinoBypassed", instance="left"}', value: 1}

  - name: a quiet hour, and a pod that has never had a request
    interval: 1m
    input_series:
      - {series: 'sordino_build_info{job="prod/ads-sordino", instance="resting"}', values: 1x30}
      - {series: 'sordino_build_info{job="prod/ads-sordino", instance="never"}', values: 1x30}
      - {series: 'sordino_responses_total{job="prod/ads-sordino", instance="resting"}', values: 900x30}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="SordinoBypassed", instance="never"}', value: 1}

  - name: a service that is down, and one that takes nine minutes to start
    interval: 1m
    input_series:
      - {series: 'sordino_build_info{job="prod/ads-sordino", instance="down"}', values: 1x30}
      - {series: 'sordino_upstream_up{job="prod/ads-sordino", instance="down"}', values: 0x30}
      - {series: 'sordino_upstream_up{job="prod/ads-sordino", instance="starting"}', values: _x15 0x9 1x4}
      - {series: 'sordino_upstream_up{job="prod/ads-sordino", instance="crashed"}', values: _x19 1 0x10}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 24m
        exp_samples:
          - {labels: '{alertname="SordinoUpstreamDown", instance="down"}', value: 1}
          - {labels: '{alertname="SordinoUpstreamDown", instance="crashed"}', value: 1}

  - name: suspended edits, and a suspension that ended within a minute
    interval: 1m
    input_series:
      - *scraped
      - *busy
      - {series: 'sordino_edits_suspended{job="prod/ads-sordino", instance="a", variant="refused"}', values: 0x5 1x25}
      - {series: 'sordino_edits_suspended{job="prod/ads-sordino", instance="b", variant="refused"}', values: 0x30}
      - {series: 'sordino_edits_suspended{job="prod/ads-sordino", instance="a", variant="brief"}', values: 0x23 1 0x5}
    promql_expr_test:
      - expr: count by (alertname, variant) (ALERTS{alertstate="firing"})
        eval_time: 24m
        exp_samples:
          - {labels: '{alertname="SordinoEditsSuspended", variant="refused"}', value: 1}

  - name: the service's own guard
    interval: 1m
    input_series:
      - *scraped
      - *busy
      - {series: 'sordino_enforcing{job="prod/ads-sordino", pod="noisy"}', values: 1x30}
      - {series: 'sordino_enforcing{job="prod/ads-sordino", pod="quiet"}', values: 1x30}
      - {series: 'sordino_enforcing{job="prod/ads-sordino", pod="observes"}', values: 0x30}
      - {series: 'sordino_enforcing{job="prod/ads-sordino", pod="holds-a-rule-back"}', values: 1x30}
      - {series: 'posteriors_missing_total{job="app", pod="noisy"}', values: 0+60x30}
      - {series: 'posteriors_missing_total{job="app", pod="quiet"}', values: 400x30}
      - {series: 'posteriors_missing_total{job="app", pod="observes"}', values: 0+60x30}
      - {series: 'posteriors_missing_total{job="app", pod="holds-a-rule-back"}', values: 0+60x30}
      - {series: 'sordino_guard_warnings_total{job="prod/ads-sordino", pod="noisy", outcome="would_avoid"}', values: 7x30}
      - {series: 'sordino_guard_warnings_total{job="prod/ads-sordino", pod="holds-a-rule-back", outcome="would_avoid"}', values: 0+15x30}
    promql_expr_test:
      - expr: count by (alertname, pod) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="SordinoGuardStillFiring", pod="noisy"}', value: 1}

  - name: a scrape that is blocked, beside another target that is down
    interval: 1m
    input_series:
      - *scraped
      - *busy
      - {series: 'sordino_build_info{job="prod/ads-sordino", instance="blocked"}', values: 1x3 stale}
      - {series: 'up{job="prod/ads-sordino", instance="blocked"}', values: 1x3 0x27}
      - {series: 'up{job="prod/ads-sordino", instance="stranger"}', values: 0x30}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="SordinoNotScraped", instance="blocked"}', value: 1}
