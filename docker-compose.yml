# A whole cluster on one machine, for trying Drayman. docs/compose.md explains it.
# It has no access control, so its ports are published on 127.0.0.1 only.

x-drayman: &drayman
  image: ${DRAYMAN_IMAGE:-drayman:compose}
  pull_policy: never
  init: true
  restart: on-failure
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-environment: &environment
  DRAYMAN_NATS: nats://nats:4222
  DRAYMAN_ALLOW_INSECURE: "true"

x-probe: &probe
  interval: 5s
  timeout: 5s
  retries: 3
  start_period: 2m

x-process: &process
  <<: *drayman
  environment: *environment
  healthcheck:
    <<: *probe
    test: [CMD, bash, /etc/drayman/is-healthy, "9464"]

x-files: &files ./ops/compose:/etc/drayman:ro

# A service's data is only a cache of the log, so it needs no volume, and `--scale` can add a standby.
x-service: &service
  <<: *process
  volumes: [*files]
  # It builds the image that all use.
  depends_on:
    recorder: { condition: service_started }

x-agent: &agent
  <<: *process
  command: agent --config /etc/drayman/agent.hcl --telemetry-addr 0.0.0.0:9464
  # The tasks' disk. It is small and in memory, so that filling it harms nothing.
  tmpfs: ["/var/lib/drayman/alloc:size=256m,uid=4646,gid=4646,exec"]
  # Longer than the drain's deadline plus max_kill_timeout, both in agent.hcl.
  stop_grace_period: 1m
  # Compose stops in the reverse order, so the control plane is there to record the drain.
  depends_on:
    recorder: { condition: service_healthy }
    relay: { condition: service_healthy }
    scheduler: { condition: service_healthy }
    heartbeater: { condition: service_healthy }
    gateway: { condition: service_healthy }

services:
  nats:
    image: ${DRAYMAN_NATS_IMAGE:-nats:2.15.1-alpine}
    command: nats-server --config /etc/nats/drayman.conf
    restart: on-failure
    ports: ["127.0.0.1:${DRAYMAN_NATS_PORT:-4222}:4222"]
    volumes: ["./ops/compose/nats.conf:/etc/nats/drayman.conf:ro", "log:/data"]
    healthcheck:
      <<: *probe
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8222/healthz"]

  recorder:
    <<: *service
    build:
      context: .
      dockerfile: ops/Dockerfile
      args:
        RUST_IMAGE: ${DRAYMAN_RUST_IMAGE:-rust:1.95.0-slim-bookworm}
        RUNTIME_IMAGE: ${DRAYMAN_RUNTIME_IMAGE:-debian:12.12-slim}
        CARGO_PROFILE: ${DRAYMAN_CARGO_PROFILE:-release}
    command: recorder --data-dir /var/lib/drayman --telemetry-addr 0.0.0.0:9464
    depends_on:
      nats: { condition: service_healthy }

  relay:
    <<: *service
    command: relay --data-dir /var/lib/drayman --telemetry-addr 0.0.0.0:9464

  scheduler:
    <<: *service
    command: scheduler --data-dir /var/lib/drayman --telemetry-addr 0.0.0.0:9464

  heartbeater:
    <<: *service
    command: heartbeater --data-dir /var/lib/drayman --telemetry-addr 0.0.0.0:9464 --config /etc/drayman/server.hcl

  gc:
    <<: *service
    command: gc --data-dir /var/lib/drayman --telemetry-addr 0.0.0.0:9464 --config /etc/drayman/server.hcl

  gateway:
    <<: *service
    command: >-
      gateway --data-dir /var/lib/drayman --telemetry-addr 0.0.0.0:9464
      --config /etc/drayman/server.hcl --http-addr 0.0.0.0:4646
    environment:
      <<: *environment
      DRAYMAN_HTTP_HOSTS: gateway
    # It makes the key to the variables there, and no log can bring that back.
    volumes: [*files, "gateway:/var/lib/drayman"]
    ports: ["127.0.0.1:${DRAYMAN_HTTP_PORT:-4646}:4646"]

  # A node is named after its host, and its identity is in its volume.
  agent-1:
    <<: *agent
    hostname: agent-1
    volumes: [*files, "agent-1:/var/lib/drayman"]

  agent-2:
    <<: *agent
    hostname: agent-2
    volumes: [*files, "agent-2:/var/lib/drayman"]

  agent-3:
    <<: *agent
    hostname: agent-3
    volumes: [*files, "agent-3:/var/lib/drayman"]

  # `--scale extra-agent=2` adds the nodes agent-4 and agent-5.
  extra-agent:
    <<: *agent
    entrypoint: [bash, /etc/drayman/as-extra-agent]
    volumes: [*files, "extra-agents:/var/lib/drayman"]
    deploy: { replicas: 0 }

  examples:
    <<: *drayman
    restart: "no"
    entrypoint: [bash, /etc/drayman/submit-examples]
    environment:
      DRAYMAN_ADDR: http://gateway:4646
    volumes: [*files, "examples:/var/lib/drayman"]
    # All three, or the first to join would get all the work.
    depends_on:
      agent-1: { condition: service_healthy }
      agent-2: { condition: service_healthy }
      agent-3: { condition: service_healthy }

  prometheus:
    image: ${DRAYMAN_PROMETHEUS_IMAGE:-prom/prometheus:v3.5.0}
    command: --config.file=/etc/prometheus/prometheus.yml --storage.tsdb.path=/prometheus --storage.tsdb.retention.size=1GB
    restart: on-failure
    ports: ["127.0.0.1:${DRAYMAN_PROMETHEUS_PORT:-9090}:9090"]
    volumes: ["./ops/prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    healthcheck:
      <<: *probe
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]
    depends_on:
      gateway: { condition: service_healthy }

  grafana:
    image: ${DRAYMAN_GRAFANA_IMAGE:-grafana/grafana:12.3.1}
    restart: on-failure
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /var/lib/grafana/dashboards/cluster.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
    ports: ["127.0.0.1:${DRAYMAN_GRAFANA_PORT:-3000}:3000"]
    volumes:
      - grafana:/var/lib/grafana
      - ./ops/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./ops/grafana/dashboards:/var/lib/grafana/dashboards:ro
    healthcheck:
      <<: *probe
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]
    depends_on:
      prometheus: { condition: service_healthy }
      # `up --wait` takes the end of a container for a failure, unless another waits for it.
      examples: { condition: service_completed_successfully }

  # docker compose run --rm nats-cli sub 'drayman.events.>'
  nats-cli:
    image: ${DRAYMAN_NATS_CLI_IMAGE:-natsio/nats-box:0.19.3}
    profiles: [tools]
    entrypoint: [nats]
    init: true
    environment:
      NATS_URL: nats://nats:4222
    depends_on:
      nats: { condition: service_healthy }

volumes:
  log:
  gateway:
  agent-1:
  agent-2:
  agent-3:
  extra-agents:
  examples:
  prometheus:
  grafana:
