# Redis, PostgreSQL, a node per queue and the web board. docs/reference/fleet.md says how to start it.
name: dispatch

x-service: &service
  build: {context: .., dockerfile: deploy/Dockerfile}
  # Providers' keys go in deploy/.env too.
  env_file: [{path: .env, required: false}]
  environment:
    DISPATCH_STORE_URL: postgresql://dispatch:${POSTGRES_PASSWORD:?}@postgres/dispatch
    DISPATCH_BROKER_URL: redis://:${REDIS_PASSWORD:?}@redis
    DISPATCH_BOARD_TOKEN: ${DISPATCH_BOARD_TOKEN:?}
  restart: unless-stopped
  # Longer than a node's own 30 s, after which it hands its cards back.
  stop_grace_period: 45s
  depends_on:
    postgres: {condition: service_healthy}
    redis: {condition: service_started}

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: dispatch
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    ports: ["127.0.0.1:5432:5432"]
    volumes: ["store:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=dispatch]
      interval: 2s
      retries: 30

  redis:
    image: redis:7
    restart: unless-stopped
    # It holds only wake-ups, so it needs no disk.
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?}"]
    ports: ["127.0.0.1:6379:6379"]

  general:
    <<: *service
    command: [worker, "--queues=default,hermes,meta-harness"]

  pipelines:
    <<: *service
    command: [worker, --queues=pipelines, --concurrency=32]

  judges:
    <<: *service
    command: [worker, --queues=judges, --concurrency=16]

  kernels:
    <<: *service
    command: [worker, --queues=kernels, --concurrency=4]

  board:
    <<: *service
    command: [board, --host=0.0.0.0]
    ports: ["127.0.0.1:8770:8770"]

volumes:
  store:
