# promtool test rules ops/prometheus/alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 30s

tests:
  - name: A graceful shutdown makes no alert fire, or even pend
    interval: 15s
    input_series:
      - series: 'drayman_active{service="recorder"}'
        values: 1x80
      - series: 'drayman_active{service="relay"}'
        values: 1x80
      - series: 'drayman_active{service="scheduler"}'
        values: 1x80
      - series: 'drayman_active{service="heartbeater"}'
        values: 1x80
      - series: 'drayman_active{service="gc"}'
        values: 1x80
      - series: 'drayman_active{service="gateway"}'
        values: 1x80
      # The drain runs from 5m to 7m. Two scrapes fail before the agent drops off the list.
      - series: 'up{job="drayman", service="agent", instance="a:1"}'
        values: 1x28 0 0 stale
      - series: 'drayman_active{service="agent"}'
        values: 1x28 stale
      - series: 'drayman_bus_connected{service="agent"}'
        values: 1x28 stale
      - series: 'drayman_evictor_up{node="a"}'
        values: 1x27 0 stale
      - series: 'drayman_nodes{state="ready"}'
        values: 3x28 2x51
      - series: 'drayman_nodes{state="left"}'
        values: 0x28 1x51
      - series: 'drayman_nodes{state="down"}'
        values: 0x80
      - series: 'drayman_drain_oldest_timestamp_seconds'
        values: 0x19 300x8 0x51
      - series: 'drayman_allocations_ended_total{outcome="drained"}'
        values: 0x24 4x55
      - series: 'drayman_allocations_ended_total{outcome="lost"}'
        values: 0x80
      - series: 'drayman_allocations_waiting'
        values: 0x80
      - series: 'drayman_log_index'
        values: 100x19 110+10x8 190x51
      - series: 'drayman_projection_index{service="relay"}'
        values: 100x20 110+10x8 190x50
    promql_expr_test:
      - expr: count_over_time(ALERTS[20m])
        eval_time: 20m
        exp_samples: []

  - name: A killed node
    interval: 15s
    input_series:
      - series: 'drayman_nodes{state="down", instance="active:1"}'
        values: 0x20 1x60
      - series: 'drayman_nodes{state="down", instance="standby:1"}'
        values: 0x80
      - series: 'drayman_allocations_ended_total{outcome="lost"}'
        values: 0x20 4x60
    alert_rule_test:
      - eval_time: 5m
        alertname: DraymanNodeDown
      - eval_time: 7m
        alertname: DraymanNodeDown
        exp_alerts:
          - exp_labels: { severity: warning, state: down }
            exp_annotations: { summary: "Nodes that are down: 1. `drayman status` names them." }
      - eval_time: 7m
        alertname: DraymanAllocationsLost
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "Allocations were lost with their node." }
      - eval_time: 20m
        alertname: DraymanAllocationsLost

  - name: A service dies and drops off the list, and another only misses a scrape
    interval: 15s
    input_series:
      - series: 'drayman_active{service="recorder"}'
        values: 1x80
      - series: 'drayman_active{service="relay"}'
        values: 1x80
      - series: 'drayman_active{service="scheduler"}'
        values: 1x20 stale
      - series: 'drayman_active{service="heartbeater"}'
        values: 1x80
      - series: 'drayman_active{service="gc"}'
        values: 1x23 stale 1x20
      - series: 'drayman_active{service="gateway"}'
        values: 1x80
    alert_rule_test:
      - eval_time: 5m
        alertname: DraymanServiceMissing
      - eval_time: 6m30s
        alertname: DraymanServiceMissing
        exp_alerts:
          - exp_labels: { severity: critical, service: scheduler }
            exp_annotations: { summary: "No scheduler is active." }

  - name: A standby dies and drops off the list, and a relay is replaced with an overlap
    interval: 15s
    input_series:
      - series: 'up{job="drayman", service="gc", instance="a:1"}'
        values: 1x240
      - series: 'up{job="drayman", service="gc", instance="b:1"}'
        values: 1x80 0 0 stale
      - series: 'up{job="drayman", service="relay", instance="a:2"}'
        values: 1x88 stale
      - series: 'up{job="drayman", service="relay", instance="b:2"}'
        values: _x80 1x160
    alert_rule_test:
      - eval_time: 20m
        alertname: DraymanProcessLost
      - eval_time: 24m
        alertname: DraymanProcessLost
        exp_alerts:
          - exp_labels: { severity: warning, service: gc }
            exp_annotations: { summary: "Fewer gc processes run than before: 1." }
      - eval_time: 1h
        alertname: DraymanProcessLost
        exp_alerts:
          - exp_labels: { severity: warning, service: gc }
            exp_annotations: { summary: "Fewer gc processes run than before: 1." }

  - name: A crash loop, beside a rolling restart
    interval: 15s
    input_series:
      - series: 'drayman_start_timestamp_seconds{service="agent", node="a"}'
        values: 0+15x40
      - series: 'drayman_start_timestamp_seconds{service="gc"}'
        values: 0x10 150x10 300x10 450x10
    alert_rule_test:
      - eval_time: 10m
        alertname: DraymanProcessRestarting
        exp_alerts:
          - exp_labels: { severity: warning, service: agent, node: a }
            exp_annotations: { summary: "The agent of a keeps restarting." }

  - name: A listed process that cannot be scraped
    interval: 15s
    input_series:
      - series: 'up{job="drayman", service="agent", instance="a:1"}'
        values: 1x4 0x40
    alert_rule_test:
      - eval_time: 3m
        alertname: DraymanTargetUnreachable
      - eval_time: 5m
        alertname: DraymanTargetUnreachable
        exp_alerts:
          - exp_labels: { severity: warning, job: drayman, service: agent, instance: 'a:1' }
            exp_annotations: { summary: "The agent at a:1 cannot be scraped." }

  - name: A reader stalls, while another is only ever a scrape behind
    interval: 15s
    input_series:
      - series: 'drayman_log_index'
        values: 100+100x40
      - series: 'drayman_projection_index{service="relay", instance="a:1"}'
        values: 0+100x40
      - series: 'drayman_projection_index{service="gc", instance="a:2"}'
        values: 100+100x10 1100x30
      - series: 'drayman_log_unreadable{service="gc", instance="a:2"}'
        values: 0x10 1x30
    alert_rule_test:
      - eval_time: 4m
        alertname: DraymanProjectionLagging
      - eval_time: 7m
        alertname: DraymanProjectionLagging
        exp_alerts:
          - exp_labels: { severity: critical, service: gc, instance: 'a:2' }
            exp_annotations: { summary: "The gc at a:2 is more than a minute behind the log." }
      - eval_time: 7m
        alertname: DraymanLogUnreadable
        exp_alerts:
          - exp_labels: { severity: critical, service: gc, instance: 'a:2' }
            exp_annotations: { summary: "The gc at a:2 cannot read the log." }

  - name: An election passes, and then the quorum is lost
    interval: 15s
    input_series:
      - series: 'drayman_recorder_append_retries_total'
        values: 0x4 4x35 10+7x40
      - series: 'drayman_log_replicas{store="log"}'
        values: 3x80
      - series: 'drayman_log_replicas_healthy{store="log"}'
        values: 3x4 2x3 3x31 0x40
      - series: 'drayman_bus_connected{service="gc"}'
        values: 1x4 0 1x34 0x40
    alert_rule_test:
      - eval_time: 2m
        alertname: DraymanAppendsFailing
      - eval_time: 2m
        alertname: DraymanReplicaUnhealthy
      - eval_time: 2m
        alertname: DraymanNatsUnreachable
      - eval_time: 14m
        alertname: DraymanAppendsFailing
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: "The log takes no writes." }
      - eval_time: 14m
        alertname: DraymanReplicaUnhealthy
        exp_alerts:
          - exp_labels: { severity: warning, store: log }
            exp_annotations: { summary: "A replica of the log is offline or behind." }
      - eval_time: 14m
        alertname: DraymanNatsUnreachable
        exp_alerts:
          - exp_labels: { severity: critical, service: gc }
            exp_annotations: { summary: "1 of the gc processes cannot reach NATS." }

  - name: Upkeep that keeps failing
    interval: 1m
    input_series:
      - series: 'drayman_recorder_append_seconds_bucket{le="0.25"}'
        values: 0+1x40
      - series: 'drayman_recorder_append_seconds_bucket{le="0.5"}'
        values: 0+9x40
      - series: 'drayman_recorder_append_seconds_bucket{le="+Inf"}'
        values: 0+9x40
      - series: 'drayman_compaction_failures_total'
        values: 0+1x40
      - series: 'drayman_backups_total{outcome="failed"}'
        values: 0+1x40
      - series: 'drayman_discovery_fetches_total'
        values: 0+6x40
      - series: 'drayman_discovery_failures_total{kind="timed_out"}'
        values: 0+6x40
    alert_rule_test:
      - eval_time: 30m
        alertname: DraymanAppendsSlow
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "Half of all appends take more than 250 ms." }
      - eval_time: 30m
        alertname: DraymanCompactionFailing
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "The log cannot be compacted, so it keeps growing." }
      - eval_time: 30m
        alertname: DraymanBackupFailing
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "Scheduled backups keep failing." }
      - eval_time: 30m
        alertname: DraymanDiscoveryFailing
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "The discovery source cannot be read, so membership stays as it is." }

  - name: A node with a full disk
    interval: 1m
    input_series:
      - series: 'drayman_evictor_pressure{node="a", signal="nodefs.available"}'
        values: 1x20
      - series: 'drayman_evictor_up{node="a"}'
        values: 0x20
      - series: 'drayman_agent_commit_failures_total{node="a"}'
        values: 0+5x20
      - series: 'drayman_allocations_ended_total{outcome="evicted"}'
        values: 0x10 1x10
      - series: 'drayman_allocations_waiting'
        values: 2x20
    alert_rule_test:
      - eval_time: 10m
        alertname: DraymanNodeUnderPressure
      - eval_time: 10m
        alertname: DraymanWorkWaiting
      - eval_time: 16m
        alertname: DraymanNodeUnderPressure
        exp_alerts:
          - exp_labels: { severity: warning, node: a, signal: nodefs.available }
            exp_annotations: { summary: "a is short of nodefs.available, and takes no work." }
      - eval_time: 16m
        alertname: DraymanEvictorDown
        exp_alerts:
          - exp_labels: { severity: warning, node: a }
            exp_annotations: { summary: "Nothing watches the memory and disks of a." }
      - eval_time: 16m
        alertname: DraymanAgentCannotWrite
        exp_alerts:
          - exp_labels: { severity: critical, node: a }
            exp_annotations: { summary: "The agent of a cannot write its state." }
      - eval_time: 16m
        alertname: DraymanAllocationsEvicted
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "Allocations were evicted." }
      - eval_time: 16m
        alertname: DraymanWorkWaiting
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "Allocations that fit on no node: 2." }

  - name: What waits for an operator
    interval: 1m
    input_series:
      - series: 'drayman_heartbeat_brake_engaged'
        values: 0 1 0
      - series: 'drayman_discovery_held'
        values: 1x10
      - series: 'drayman_drain_oldest_timestamp_seconds'
        values: 0 60x130
      - series: 'drayman_build_info{version="1.0.0"}'
        values: 1x130
      - series: 'drayman_build_info{version="1.1.0"}'
        values: 1x130
    alert_rule_test:
      - eval_time: 1m
        alertname: DraymanBrakeEngaged
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: "Many nodes fell silent together, so none is marked down and no work is replaced." }
      - eval_time: 6m
        alertname: DraymanDiscoveryHeld
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "The discovery source's list would drop too many nodes, and waits for an operator." }
      - eval_time: 2h
        alertname: DraymanDrainStuck
      - eval_time: 2h2m
        alertname: DraymanDrainStuck
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "A drain has lasted more than two hours." }
      - eval_time: 2h2m
        alertname: DraymanVersionsDiffer
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "2 versions are running." }
