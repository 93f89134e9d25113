groups:
  - name: raft-meta
    rules:
      - alert: MetaNodeDown
        expr: up{job="raft-meta"} == 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} does not respond."
          description: "Check its process and its host."

      - alert: MetaClusterDown
        expr: max by (cluster) (up{job="raft-meta"}) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "No node of {{ $labels.cluster }} answers."
          description: "Check the nodes, and the network between them and Prometheus."

      - alert: MetaNoLeader
        expr: max by (cluster) (metasrv_server_has_leader) == 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.cluster }} has no leader, so it accepts no writes."
          description: "Start the missing voters. If they are lost for good, see metactl recover."

      - alert: MetaNodeNotReady
        expr: metasrv_server_ready == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} runs, but cannot serve."
          description: "Its /v1/ready says why."

      - alert: MetaNoFailureTolerated
        expr: metasrv_server_failures_tolerated == 0 and metasrv_server_is_leader == 1 and ignoring (role) metasrv_server_members{role="voter"} > 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "One more failure can stop {{ $labels.cluster }}."
          description: "Bring back the voters that are down, or add one."

      - alert: MetaDataInDoubt
        expr: metasrv_server_alarm{kind=~"digest_mismatch|damaged|other_cluster|writes_set_aside"} == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has raised the alarm {{ $labels.kind }}."
          description: "Its console and its /v1/node say what to do."

      - alert: MetaAlarm
        expr: metasrv_server_alarm{kind!~"digest_mismatch|damaged|other_cluster|writes_set_aside"} == 1
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has raised the alarm {{ $labels.kind }}."
          description: "Its console and its /v1/node say what to do."

      - alert: MetaLeaderUnstable
        expr: increase(metasrv_server_leader_changes_total[15m]) > 4
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps seeing new leaders."
          description: "Look for slow fsyncs, a stalled event loop or packet loss."

      - alert: MetaReplicationLag
        expr: metasrv_server_replication_lag_entries > 10000
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Member {{ $labels.member }} of {{ $labels.cluster }} is {{ $value }} entries behind."
          description: "Check its disk, its CPU and its link to the leader."

      - alert: MetaSlowFsync
        expr: histogram_quantile(0.99, sum by (cluster, instance, le) (rate(metasrv_server_log_sync_seconds_bucket[5m]))) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Fsyncs on {{ $labels.instance }} take {{ $value | humanizeDuration }} at p99."
          description: "Give the log a faster disk, or one of its own with raft_log_dir."

      - alert: MetaSlowCommits
        expr: histogram_quantile(0.99, sum by (cluster, instance, le) (rate(metasrv_server_commit_seconds_bucket[5m]))) > 0.25
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Writes through {{ $labels.instance }} take {{ $value | humanizeDuration }} at p99."
          description: "Compare fsync time, replication lag and pending writes."

      - alert: MetaEventLoopStalls
        expr: histogram_quantile(0.99, sum by (cluster, instance, le) (rate(metasrv_server_event_loop_delay_seconds_bucket[5m]))) > 0.2
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} stalls for {{ $value | humanizeDuration }} at p99, which can cause elections."
          description: "Give it more CPU, or take a profile at /debug/pprof/profile."

      - alert: MetaDiskLow
        expr: metasrv_server_disk_free_bytes / metasrv_server_disk_total_bytes < 0.1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has {{ $value | humanizePercentage }} of its disk left."
          description: "Free some space, or enlarge the disk."

      - alert: MetaDiskFilling
        expr: predict_linear(metasrv_server_disk_free_bytes[1h], 4 * 3600) < 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "The disk of {{ $labels.instance }} will be full in 4 hours at this rate."
          description: "Find what is growing, or enlarge the disk."

      - alert: MetaRequestsFailing
        expr: rate(metasrv_meta_network_req_failed_total[5m]) > 0.05 * rate(metasrv_meta_network_req_success_total[5m])
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} fails more than one request in 20."
          description: "Trace them with /commands/set_trace_mask?traceMask=write,read."
