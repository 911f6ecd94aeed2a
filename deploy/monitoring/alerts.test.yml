# For `promtool test rules`. Each case lists every alert that fires, so it also shows that the others stay quiet.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: one of three replicas dies, then another, while a second cluster is well
    interval: 1m
    input_series:
      - {series: 'up{job="muster",cluster="a",instance="a1"}', values: 1x50}
      - {series: 'up{job="muster",cluster="a",instance="a2"}', values: 1x39 0x10}
      - {series: 'up{job="muster",cluster="a",instance="a3"}', values: 0x50}
      - {series: 'muster_ready{cluster="a",instance="a1"}', values: 1x39 0x10}
      - {series: 'muster_ready{cluster="a",instance="a2"}', values: 1x39 stale}
      - {series: 'muster_raft_is_leader{cluster="a",instance="a1"}', values: 1x39 0x10}
      - {series: 'muster_raft_voters{cluster="a",instance="a1"}', values: 3x50}
      - {series: 'up{job="muster",cluster="b",instance="b1"}', values: 1x50}
      - {series: 'muster_ready{cluster="b",instance="b1"}', values: 1x50}
      - {series: 'muster_raft_is_leader{cluster="b",instance="b1"}', values: 1x50}
      - {series: 'muster_raft_voters{cluster="b",instance="b1"}', values: 1x50}
      - {series: 'up{job="node",instance="n1"}', values: 0x50}
    promql_expr_test:
      - expr: &firing count by (alertname, severity, cluster, instance) (ALERTS{alertstate="firing"})
        eval_time: 1m
        exp_samples: []
      - expr: *firing
        eval_time: 35m
        exp_samples:
          - {labels: '{alertname="MusterReplicaDown",severity="warning",cluster="a",instance="a3"}', value: 1}
          - {labels: '{alertname="MusterNoReplicaToSpare",severity="critical",cluster="a"}', value: 1}
      - expr: *firing
        eval_time: 45m
        exp_samples:
          - {labels: '{alertname="MusterReplicaDown",severity="warning",cluster="a",instance="a2"}', value: 1}
          - {labels: '{alertname="MusterReplicaDown",severity="warning",cluster="a",instance="a3"}', value: 1}
          - {labels: '{alertname="MusterNoQuorum",severity="critical",cluster="a"}', value: 1}

  - name: one of five replicas is cut off, and what it believes of the cluster is ignored
    interval: 1m
    input_series:
      - {series: 'muster_ready{cluster="a",instance="a1"}', values: 1x60}
      - {series: 'muster_ready{cluster="a",instance="a2"}', values: 1x60}
      - {series: 'muster_ready{cluster="a",instance="a3"}', values: 1x60}
      - {series: 'muster_ready{cluster="a",instance="a4"}', values: 1x60}
      - {series: 'muster_ready{cluster="a",instance="a5"}', values: 0x60}
      - {series: 'muster_raft_is_leader{cluster="a",instance="a1"}', values: 1x60}
      - {series: 'muster_raft_is_leader{cluster="a",instance="a5"}', values: 0x60}
      - {series: 'muster_raft_voters{cluster="a",instance="a1"}', values: 5x60}
      - {series: 'muster_raft_lag_entries{cluster="a",instance="a1",replica="head4"}', values: 10x60}
      - {series: 'muster_raft_lag_entries{cluster="a",instance="a1",replica="head5"}', values: 0+100x60}
      - {series: 'muster_nodes{cluster="a",instance="a1",state="idle"}', values: 9x60}
      - {series: 'muster_nodes{cluster="a",instance="a5",state="down"}', values: 9x60}
      - {series: 'muster_queue_longest_wait_seconds{cluster="a",instance="a1"}', values: 0+60x60}
      - {series: 'muster_cpus{cluster="a",instance="a1",state="allocated"}', values: 8x60}
      - {series: 'muster_cpus{cluster="a",instance="a5",state="allocated"}', values: 0x60}
    promql_expr_test:
      - expr: *firing
        eval_time: 60m
        exp_samples:
          - {labels: '{alertname="MusterReplicaCutOff",severity="warning",cluster="a",instance="a5"}', value: 1}
          - {labels: '{alertname="MusterReplicaLagging",severity="warning",cluster="a"}', value: 1}
    alert_rule_test:
      - alertname: MusterReplicaLagging
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: a, replica: head5}
            exp_annotations: {summary: Replica head5 is 2000 log entries behind.}

  - name: a slow cluster keeps electing, and a quick one goes through a rolling upgrade
    interval: 1m
    input_series:
      - {series: 'muster_raft_term{cluster="a"}', values: 1+1x30}
      - {series: 'muster_raft_commit_seconds_bucket{cluster="a",le="0.512"}', values: 0+90x30}
      - {series: 'muster_raft_commit_seconds_bucket{cluster="a",le="+Inf"}', values: 0+100x30}
      - {series: 'muster_planner_pass_seconds_bucket{cluster="a",le="4.096"}', values: 0+5x30}
      - {series: 'muster_planner_pass_seconds_bucket{cluster="a",le="+Inf"}', values: 0+10x30}
      - {series: 'muster_raft_term{cluster="b"}', values: 1x20 2 3 4x8}
      - {series: 'muster_raft_commit_seconds_bucket{cluster="b",le="0.004"}', values: 0+100x30}
      - {series: 'muster_raft_commit_seconds_bucket{cluster="b",le="+Inf"}', values: 0+100x30}
      - {series: 'muster_planner_pass_seconds_bucket{cluster="b",le="0.004"}', values: 0+10x30}
      - {series: 'muster_planner_pass_seconds_bucket{cluster="b",le="+Inf"}', values: 0+10x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="MusterFrequentElections",severity="warning",cluster="a"}', value: 1}
          - {labels: '{alertname="MusterSlowCommits",severity="warning",cluster="a"}', value: 1}
          - {labels: '{alertname="MusterSlowPlanner",severity="warning",cluster="a"}', value: 1}

  - name: an alarm fires once however many replicas have it, and only a certificate near its end is reported
    interval: 1m
    input_series:
      - {series: 'muster_alarm{cluster="a",instance="a1",kind="digest"}', values: 1x70}
      - {series: 'muster_alarm{cluster="a",instance="a2",kind="digest"}', values: 0x70}
      - {series: 'muster_alarm{cluster="a",instance="a1",kind="paused"}', values: 1x70}
      - {series: 'muster_alarm{cluster="a",instance="a2",kind="paused"}', values: 1x70}
      - {series: 'muster_alarm{cluster="a",instance="a1",kind="brake"}', values: 0x70}
      - {series: 'muster_certificate_expiry_timestamp_seconds{cluster="a",instance="a1"}', values: 1000000x70}
      - {series: 'muster_certificate_expiry_timestamp_seconds{cluster="a",instance="a2"}', values: 2000000x70}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="MusterAlarm",severity="critical",cluster="a"}', value: 1}
      - expr: *firing
        eval_time: 70m
        exp_samples:
          - {labels: '{alertname="MusterAlarm",severity="critical",cluster="a"}', value: 1}
          - {labels: '{alertname="MusterAlarm",severity="warning",cluster="a"}', value: 1}
          - {labels: '{alertname="MusterCertificateExpiring",severity="warning",cluster="a",instance="a1"}', value: 1}

  - name: nodes are lost, nothing runs and a license is used up, while two replicas seem to lead
    interval: 1m
    input_series:
      - {series: 'muster_raft_is_leader{cluster="a",instance="a1"}', values: 1x250}
      - {series: 'muster_raft_is_leader{cluster="a",instance="a2"}', values: 1x250}
      - {series: 'muster_nodes{cluster="a",instance="a1",state="idle"}', values: 6x250}
      - {series: 'muster_nodes{cluster="a",instance="a1",state="down"}', values: 1x250}
      - {series: 'muster_nodes{cluster="a",instance="a2",state="down"}', values: 1x250}
      - {series: 'muster_nodes{cluster="a",instance="a1",state="silent"}', values: 1x250}
      - {series: 'muster_nodes{cluster="a",instance="a1",state="future"}', values: 100x250}
      - {series: 'muster_queue_longest_wait_seconds{cluster="a",instance="a1"}', values: 0+60x250}
      - {series: 'muster_cpus{cluster="a",instance="a1",state="allocated"}', values: 0x40 8x210}
      - {series: 'muster_licenses_configured{cluster="a",instance="a1",license="ansys"}', values: 4x250}
      - {series: 'muster_licenses_allocated{cluster="a",instance="a1",license="ansys"}', values: 4x250}
      - {series: 'muster_license_waiting_jobs{cluster="a",instance="a1",license="ansys"}', values: 7x250}
      - {series: 'muster_licenses_configured{cluster="a",instance="a1",license="matlab"}', values: 4x250}
      - {series: 'muster_licenses_allocated{cluster="a",instance="a1",license="matlab"}', values: 3x250}
      - {series: 'muster_license_waiting_jobs{cluster="a",instance="a1",license="matlab"}', values: 2x250}
    promql_expr_test:
      - expr: *firing
        eval_time: 35m
        exp_samples:
          - {labels: '{alertname="MusterNodesLost",severity="warning",cluster="a"}', value: 1}
          - {labels: '{alertname="MusterQueueStalled",severity="warning",cluster="a"}', value: 1}
      - expr: *firing
        eval_time: 245m
        exp_samples:
          - {labels: '{alertname="MusterNodesLost",severity="warning",cluster="a"}', value: 1}
          - {labels: '{alertname="MusterLicenseExhausted",severity="info",cluster="a"}', value: 1}
    alert_rule_test:
      - alertname: MusterNodesLost
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: a}
            exp_annotations: {summary: 25% of the nodes of a are down or silent.}
      - alertname: MusterLicenseExhausted
        eval_time: 245m
        exp_alerts:
          - exp_labels: {severity: info, cluster: a, license: ansys}
            exp_annotations: {summary: 'Every ansys license is in use, and 7 jobs wait for one.'}
