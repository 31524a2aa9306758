# A whole federation on one machine. Run ./setup.sh once, then: docker compose up --detach --scale agent=3
name: potluck

x-coordinator-image: &coordinator-image
  image: potluck-coordinator
  pull_policy: never
  init: true

x-keys: &keys
  AWS_ACCESS_KEY_ID: ${S3_ACCESS_KEY:?run ./setup.sh first}
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?run ./setup.sh first}

x-database: &database postgresql://potluck:${POSTGRES_PASSWORD:?run ./setup.sh first}@postgres/potluck

services:
  coordinator:
    <<: *coordinator-image
    build:
      context: ../..
      dockerfile: deploy/images/coordinator.Dockerfile
      args: { TORCH_INDEX: "${TORCH_INDEX:-}" }
    command: [serve, --http, "0.0.0.0:7451", --store, "s3://potluck/blobs"]
    environment:
      <<: *keys
      AWS_ENDPOINT_URL: http://s3:8333
      POTLUCK_DATABASE: *database
      POTLUCK_PUBLIC_ADDRESS: ${PUBLIC_ADDRESS:-}
    ports: ["7450:7450", "127.0.0.1:7451:7451"]
    volumes: ["coordinator:/var/lib/potluck"]
    networks: [devices, storage]
    depends_on:
      postgres: { condition: service_healthy }
      bucket: { condition: service_completed_successfully }
    restart: unless-stopped

  # Its password: docker compose exec dashboard coordinator dashboard --show-password
  dashboard:
    <<: *coordinator-image
    command: [dashboard, --host, 0.0.0.0, --no-browser]
    environment:
      POTLUCK_DATABASE: *database
      POTLUCK_URL: https://coordinator:7451
      POTLUCK_TOKEN: ${OWNER_TOKEN:?run ./setup.sh first}
    ports: ["127.0.0.1:8501:8501"]
    networks: [owner, storage]
    healthcheck: { disable: true }
    depends_on: [coordinator]
    restart: unless-stopped

  agent:
    image: potluck-agent
    build:
      context: ../..
      dockerfile: deploy/images/agent.Dockerfile
      args: { ACCELERATOR: cpu, TORCH_INDEX: "${TORCH_INDEX:-}" }
    command: [join, --coordinator, coordinator, --ephemeral, --connect-timeout, 10m]
    environment:
      POTLUCK_INVITE: ${FLEET_INVITE:?run ./setup.sh first}
      POTLUCK_THREADS: ${AGENT_THREADS:-1}
    networks: [devices]
    init: true
    depends_on: [coordinator]
    restart: unless-stopped

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: potluck
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run ./setup.sh first}
    volumes: ["postgres:/var/lib/postgresql/data"]
    networks: [storage]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, potluck]
      interval: 5s
      retries: 20
    restart: unless-stopped

  # Only its S3 port asks for keys, so it is on a network that agents are not on.
  s3:
    image: chrislusf/seaweedfs:4.18
    command: [server, -s3, -ip=s3, -master.telemetry=false, -master.volumeSizeLimitMB=1024]
    environment: *keys
    volumes: ["s3:/data"]
    networks: [storage]
    restart: unless-stopped

  bucket:
    <<: *coordinator-image
    entrypoint: [python, -c]
    command:
      - |
        import s3fs
        store = s3fs.S3FileSystem(config_kwargs={"retries": {"max_attempts": 10}})
        store.exists("potluck") or store.mkdir("potluck")
    environment:
      <<: *keys
      AWS_ENDPOINT_URL: http://s3:8333
    networks: [storage]
    depends_on: [s3]

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus
    networks: [devices]
    restart: unless-stopped

networks:
  devices:
  owner:
  storage: { internal: true }

volumes:
  coordinator:
  postgres:
  s3:
  prometheus:
