# docs/monitoring.md says what to do about each. They expect a scrape at least every 15 s.
groups:
  - name: drayman-processes
    rules:
      # A dead process drops off the list of targets, so these count the living. One missed scrape changes nothing.
      - record: service:drayman_active:max
        expr: max by (service) (max_over_time(drayman_active{service!="agent"}[30s])) == 1
      - record: service:drayman_processes:count
        expr: count by (service) (max_over_time(up{job="drayman", service!="agent"}[30s]) == 1)
      # A replacement that starts before its forerunner ends does not raise this.
      - record: service:drayman_processes:usual
        expr: floor(quantile_over_time(0.5, service:drayman_processes:count[10m]))
      - record: service_node:drayman_start_timestamp_seconds:max
        expr: max by (service, node) (drayman_start_timestamp_seconds)

      - alert: DraymanServiceMissing
        expr: >
          absent(service:drayman_active:max{service="recorder"})
          or absent(service:drayman_active:max{service="relay"})
          or absent(service:drayman_active:max{service="scheduler"})
          or absent(service:drayman_active:max{service="heartbeater"})
          or absent(service:drayman_active:max{service="gc"})
          or absent(service:drayman_active:max{service="gateway"})
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "No {{ $labels.service }} is active."
      - alert: DraymanProcessLost
        expr: service:drayman_processes:count < max_over_time(service:drayman_processes:usual[6h])
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "Fewer {{ $labels.service }} processes run than before: {{ $value }}."
      - alert: DraymanProcessRestarting
        expr: changes(service_node:drayman_start_timestamp_seconds:max[15m]) > 6
        labels: { severity: warning }
        annotations:
          summary: "The {{ $labels.service }}{{ with $labels.node }} of {{ . }}{{ end }} keeps restarting."
      # An agent that has left is on the list until its next refresh, which is no news.
      - alert: DraymanTargetUnreachable
        expr: up{job="drayman"} == 0 unless max_over_time(up{job="drayman"}[2m]) == 1
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "The {{ $labels.service }} at {{ $labels.instance }} cannot be scraped."
      - alert: DraymanVersionsDiffer
        expr: count(count by (version) (drayman_build_info)) > 1
        for: 2h
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} versions are running."

  - name: drayman-log
    rules:
      - alert: DraymanNatsUnreachable
        expr: count by (service) (drayman_bus_connected == 0)
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} of the {{ $labels.service }} processes cannot reach NATS."
      - alert: DraymanAppendsFailing
        expr: sum(rate(drayman_recorder_append_retries_total[1m])) > 0
        for: 90s
        labels: { severity: critical }
        annotations:
          summary: The log takes no writes.
      - alert: DraymanAppendsSlow
        expr: histogram_quantile(0.5, sum by (le) (rate(drayman_recorder_append_seconds_bucket[5m]))) > 0.25
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Half of all appends take more than 250 ms.
      # Indexes, not the age of what arrives, because nothing arrives at a reader that has stalled.
      - alert: DraymanProjectionLagging
        expr: scalar(max(drayman_log_index offset 1m)) - drayman_projection_index > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The {{ $labels.service }} at {{ $labels.instance }} is more than a minute behind the log."
      - alert: DraymanLogUnreadable
        expr: drayman_log_unreadable == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The {{ $labels.service }} at {{ $labels.instance }} cannot read the log."
      - alert: DraymanReplicaUnhealthy
        expr: sum by (store) (drayman_log_replicas_healthy) < sum by (store) (drayman_log_replicas)
        for: 3m
        labels: { severity: warning }
        annotations:
          summary: "A replica of the {{ $labels.store }} is offline or behind."
      - alert: DraymanCompactionFailing
        expr: sum(increase(drayman_compaction_failures_total[5m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The log cannot be compacted, so it keeps growing.
      - alert: DraymanBackupFailing
        expr: sum(increase(drayman_backups_total{outcome="failed"}[15m])) > 0
        for: 20m
        labels: { severity: warning }
        annotations:
          summary: Scheduled backups keep failing.

  - name: drayman-nodes
    rules:
      - alert: DraymanNodeDown
        expr: sum by (state) (drayman_nodes{state=~"down|disconnected"}) > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "Nodes that are {{ $labels.state }}: {{ $value }}. `drayman status` names them."
      - alert: DraymanBrakeEngaged
        expr: max(drayman_heartbeat_brake_engaged) == 1
        labels: { severity: critical }
        annotations:
          summary: Many nodes fell silent together, so none is marked down and no work is replaced.
      - alert: DraymanDrainStuck
        expr: time() - (max(drayman_drain_oldest_timestamp_seconds) > 0) > 2 * 3600
        labels: { severity: warning }
        annotations:
          summary: A drain has lasted more than two hours.
      - alert: DraymanDiscoveryHeld
        expr: max(drayman_discovery_held) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The discovery source's list would drop too many nodes, and waits for an operator.
      - alert: DraymanDiscoveryFailing
        expr: sum(increase(drayman_discovery_failures_total[10m])) / sum(increase(drayman_discovery_fetches_total[10m])) > 0.5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The discovery source cannot be read, so membership stays as it is.
      - alert: DraymanNodeUnderPressure
        expr: drayman_evictor_pressure == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.node }} is short of {{ $labels.signal }}, and takes no work."
      - alert: DraymanEvictorDown
        expr: drayman_evictor_up == 0 unless max_over_time(drayman_evictor_up[1m]) == 1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "Nothing watches the memory and disks of {{ $labels.node }}."
      - alert: DraymanAgentCannotWrite
        expr: increase(drayman_agent_commit_failures_total[2m]) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The agent of {{ $labels.node }} cannot write its state."

  - name: drayman-work
    rules:
      - alert: DraymanAllocationsLost
        expr: sum(increase(drayman_allocations_ended_total{outcome="lost"}[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: Allocations were lost with their node.
      - alert: DraymanAllocationsEvicted
        expr: sum(increase(drayman_allocations_ended_total{outcome="evicted"}[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: Allocations were evicted.
      - alert: DraymanWorkWaiting
        expr: sum(drayman_allocations_waiting) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Allocations that fit on no node: {{ $value }}."
