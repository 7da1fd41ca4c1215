# For `promtool test rules`. Each alert is shown to wait, to fire, and to leave a healthy neighbour alone.
rule_files: [../../../../charts/nodekeep/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'nodekeep_disruption_halted{policy="a"}', values: 1x20}
      - {series: 'nodekeep_disruption_halted{policy="b"}', values: 0x20}
      - {series: 'nodekeep_disruption_longest_stuck_seconds{policy="a", code="NoRoom"}', values: 21600+60x20}
      - {series: 'nodekeep_disruption_longest_stuck_seconds{policy="a", code="Halted"}', values: 99999x20}
      - {series: 'nodekeep_disruption_longest_blocked_seconds{policy="a", code="Backoff"}', values: 21600+60x20}
      - {series: 'nodekeep_disruption_longest_blocked_seconds{policy="b", code="Backoff"}', values: 3000+60x20}
      - {series: 'nodekeep_disruption_longest_blocked_seconds{policy="a", code="Budget"}', values: 99999x20}
      - {series: 'nodekeep_disruption_overdue_seconds{policy="a"}', values: 259200+60x20}
      - {series: 'nodekeep_disruption_overdue_seconds{policy="b"}', values: 3600+60x20}
      - {series: 'nodekeep_disruption_longest_blocked_seconds{policy="stuck", code="Budget"}', values: 259200+60x20}
      - {series: 'nodekeep_disruption_longest_blocked_seconds{policy="busy", code="Budget"}', values: 999999x20}
      - {series: 'nodekeep_disruption_longest_blocked_seconds{policy="shy", code="Budget"}', values: 999999x20}
      - {series: 'nodekeep_disruption_in_flight_nodes{policy="stuck", phase="Draining"}', values: 0x20}
      - {series: 'nodekeep_disruption_in_flight_nodes{policy="busy", phase="Draining"}', values: 1 0x20}
      - {series: 'nodekeep_disruption_blocked_nodes{policy="shy", code="ObserveMode"}', values: 1x20}
      - {series: 'nodekeep_endpoints_ready_addresses{namespace="x", exported_namespace="n", name="a"}', values: 2 2 2 0x20}
      - {series: 'nodekeep_endpoints_ready_addresses{namespace="x", exported_namespace="m", name="a"}', values: 1x20}
      - {series: 'nodekeep_endpoints_source_age_seconds{namespace="n", name="a"}', values: 0+60x20}
      - {series: 'nodekeep_endpoints_source_age_seconds{namespace="n", name="b"}', values: 0x20}
      - {series: 'nodekeep_endpoints_held_addresses{namespace="n", name="a"}', values: 1x20}
      - {series: 'nodekeep_endpoints_held_addresses{namespace="n", name="b"}', values: 0x20}
      - {series: 'nodekeep_endpoints_probes_throttled{namespace="n", name="a"}', values: 1x20}
      - {series: 'nodekeep_endpoints_probes_throttled{namespace="n", name="b"}', values: 1 1 0x20}
      - {series: 'nodekeep_build_info{job="j", instance="1", program="well"}', values: 1x20}
      - {series: 'nodekeep_build_info{job="j", instance="2", program="well"}', values: 1x20}
      - {series: 'nodekeep_build_info{job="j", instance="3", program="idle"}', values: 1x20}
      - {series: 'nodekeep_build_info{job="j", instance="4", program="gone"}', values: 1 stale}
      - {series: 'nodekeep_leader{job="j", instance="1"}', values: 1x20}
      - {series: 'nodekeep_leader{job="j", instance="2"}', values: 0x20}
      - {series: 'nodekeep_leader{job="j", instance="3"}', values: 0x20}
      - {series: 'nodekeep_leader{job="j", instance="4"}', values: 1 stale}
      - {series: 'nodekeep_feed_synced{job="j", instance="1", kind="Pod"}', values: 1x20}
      - {series: 'nodekeep_feed_synced{job="j", instance="2", kind="Pod"}', values: 0x20}
      - {series: 'nodekeep_feed_synced{job="j", instance="2", kind="Node"}', values: 1x20}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 4m, exp_samples: []}
      - expr: sum without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="NodekeepPoolHalted", policy="a"}', value: 1}
          - {labels: '{alertname="NodekeepNodeBlocked", policy="a", code="NoRoom"}', value: 1}
          - {labels: '{alertname="NodekeepDrainKeepsFailing", policy="a"}', value: 1}
          - {labels: '{alertname="NodekeepBudgetStuck", policy="stuck"}', value: 1}
          - {labels: '{alertname="NodekeepNodeOverdue", policy="a"}', value: 1}
          - {labels: '{alertname="NodekeepNoReadyEndpoint", namespace="x", exported_namespace="n", name="a"}', value: 1}
          - {labels: '{alertname="NodekeepSourceStale", namespace="n", name="a"}', value: 1}
          - {labels: '{alertname="NodekeepFailbackHeld", namespace="n", name="a"}', value: 1}
          - {labels: '{alertname="NodekeepProbesThrottled", namespace="n", name="a"}', value: 1}
          - {labels: '{alertname="NodekeepFeedStale", program="well", kind="Pod"}', value: 1}
          - {labels: '{alertname="NodekeepNoLeader", program="idle"}', value: 1}
          - {labels: '{alertname="NodekeepNoLeader", program="gone"}', value: 1}
    alert_rule_test:
      - alertname: NodekeepNoReadyEndpoint
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: x, exported_namespace: "n", name: a}
            exp_annotations: {summary: ThirdPartyService n/a has no ready endpoint.}
  - interval: 1m
    input_series:
      - {series: 'nodekeep_disruption_due_nodes{policy="storm", reason="Unhealthy"}', values: 5x70}
      - {series: 'nodekeep_disruption_blocked_nodes{policy="storm", code="TooManyUnhealthy"}', values: 5x70}
      - {series: 'nodekeep_disruption_due_nodes{policy="slow", reason="Unhealthy"}', values: 1x70}
      - {series: 'nodekeep_disruption_blocked_nodes{policy="slow", code="TooManyUnhealthy"}', values: 0x70}
      - {series: 'nodekeep_disruption_due_nodes{policy="shy", reason="Unhealthy"}', values: 1x70}
      - {series: 'nodekeep_disruption_blocked_nodes{policy="shy", code="ObserveMode"}', values: 1x70}
      - {series: 'nodekeep_disruption_due_nodes{policy="quick", reason="Unhealthy"}', values: 1x20 0x50}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 4m, exp_samples: []}
      - expr: sum without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 65m
        exp_samples:
          - {labels: '{alertname="NodekeepTooManyUnhealthy", policy="storm"}', value: 1}
          - {labels: '{alertname="NodekeepRepairWaiting", policy="slow"}', value: 1}
