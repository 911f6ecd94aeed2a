# Every replica reports the whole cluster, so these rules take the leader's figures and never add replicas up.
# Around an election two replicas can both seem to lead, hence each `max`.
groups:
  - name: muster-replicas
    rules:
      - alert: MusterNoQuorum
        expr: count by (cluster) (up{job="muster"}) unless on (cluster) muster_ready == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No replica of {{ $labels.cluster }} can serve. Start replicas until a majority is up.

      - alert: MusterReplicaDown
        expr: up{job="muster"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Replica {{ $labels.instance }} does not answer.

      - alert: MusterReplicaCutOff
        expr: muster_ready == 0 and on (cluster) muster_ready == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Replica {{ $labels.instance }} cannot serve, though others can. See `muster status`.

      - alert: MusterNoReplicaToSpare
        expr: |
          sum by (cluster) (muster_ready)
            == floor(max by (cluster) (muster_raft_voters > 1 and muster_raft_is_leader == 1) / 2) + 1
        for: 30m
        labels: {severity: critical}
        annotations:
          summary: Cluster {{ $labels.cluster }} stops if it loses one more replica.

      - alert: MusterReplicaLagging
        expr: max by (cluster, replica) (muster_raft_lag_entries) > 1000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Replica {{ $labels.replica }} is {{ $value }} log entries behind.

      - alert: MusterFrequentElections
        expr: max by (cluster) (changes(muster_raft_term[15m])) > 4
        labels: {severity: warning}
        annotations:
          summary: Cluster {{ $labels.cluster }} keeps electing leaders. Check its disks and its network.

      - alert: MusterSlowCommits
        expr: histogram_quantile(0.99, sum by (cluster, le) (rate(muster_raft_commit_seconds_bucket[5m]))) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Changes to {{ $labels.cluster }} take over half a second to commit. Check the replicas' disks.

      - alert: MusterCertificateExpiring
        expr: muster_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The cluster certificate of {{ $labels.instance }} expires within 14 days. Its log says why.

      - alert: MusterAlarm
        expr: max by (cluster, kind) (muster_alarm{kind=~"brake|digest"}) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Cluster {{ $labels.cluster }} has the alarm {{ $labels.kind }}. See `muster status`.

      - alert: MusterAlarm
        expr: max by (cluster, kind) (muster_alarm{kind!~"brake|digest"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Cluster {{ $labels.cluster }} has the alarm {{ $labels.kind }}. See `muster status`.

  - name: muster-scheduling
    rules:
      - alert: MusterNodesLost
        expr: |
          sum by (cluster) (max by (cluster, state) (
            muster_nodes{state=~"down|silent"} and on (cluster, instance) muster_raft_is_leader == 1))
          / sum by (cluster) (max by (cluster, state) (
            muster_nodes{state!="future"} and on (cluster, instance) muster_raft_is_leader == 1))
          > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: '{{ $value | humanizePercentage }} of the nodes of {{ $labels.cluster }} are down or silent.'

      - alert: MusterSlowPlanner
        expr: histogram_quantile(0.9, sum by (cluster, le) (rate(muster_planner_pass_seconds_bucket[5m]))) > 4
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Planning passes of {{ $labels.cluster }} take over 4 s. See `sdiag`.

      - alert: MusterQueueStalled
        expr: |
          max by (cluster) (muster_queue_longest_wait_seconds and on (cluster, instance) muster_raft_is_leader == 1) > 0
          and on (cluster) (muster_cpus{state="allocated"} == 0 and on (cluster, instance) muster_raft_is_leader == 1)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Jobs wait on {{ $labels.cluster }}, and none runs. See `muster why`.

      - alert: MusterLicenseExhausted
        expr: |
          max by (cluster, license) (
            muster_license_waiting_jobs > 0 and muster_licenses_allocated >= muster_licenses_configured
            and on (cluster, instance) muster_raft_is_leader == 1)
        for: 4h
        labels: {severity: info}
        annotations:
          summary: Every {{ $labels.license }} license is in use, and {{ $value }} jobs wait for one.
