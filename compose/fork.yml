# Written by `parlons compose` for fork.
# Write it again after adding or removing agents. Changes of your own belong in an override file.
name: parlons-fork

x-logging: &logging
  driver: json-file
  options: {max-size: 10m, max-file: "3"}

x-parlons: &parlons
  image: ${COMPOSE_PROJECT_NAME}:local  # built by the admission service
  pull_policy: never
  cap_drop: [ALL]
  logging: *logging

x-service: &service
  <<: *parlons
  restart: unless-stopped
  stop_grace_period: 30s
  depends_on:
    admission: {condition: service_completed_successfully}

services:
  broker:
    image: rabbitmq:4.2-management
    hostname: broker
    restart: unless-stopped
    logging: *logging
    attach: false
    command:
      - bash
      - -euc
      - |
        if [ ! -s /admin/url ]; then
          echo "amqp://admin:$$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')@broker" >/admin/url
        fi
        chown -R 1000 /admin && chmod 700 /admin
        export RABBITMQ_DEFAULT_USER=admin RABBITMQ_DEFAULT_PASS="$$(cut -d: -f3 /admin/url | cut -d@ -f1)"
        exec docker-entrypoint.sh rabbitmq-server
    healthcheck:
      test: [CMD, bash, -c, "exec 3<>/dev/tcp/127.0.0.1/5672"]
      interval: 2s
      start_period: 3m
    volumes:
      - broker:/var/lib/rabbitmq
      - admin:/admin

  admission:
    <<: *parlons
    pull_policy: build
    build:
      context: ".."
      dockerfile: Dockerfile
      args:
        EXTRAS: ""
        FOLDERS: "/secrets/robot /secrets/guard /secrets/learner /secrets/_recorder /secrets/_console /secrets/_cli"
    command: ["admit", "--scenario", "fork", "--recorder", "--visitor", "console", "--visitor", "cli", "--replace"]
    depends_on:
      broker: {condition: service_healthy}
    environment:
      PARLONS_BROKER_FILE: /admin/url
      PARLONS_SECRETS: /secrets
    volumes:
      - admin:/admin:ro
      - secret-robot:/secrets/robot
      - secret-guard:/secrets/guard
      - secret-learner:/secrets/learner
      - secret-recorder:/secrets/_recorder
      - secret-console:/secrets/_console
      - secret-cli:/secrets/_cli

  recorder:
    <<: *service
    command: [record, --out, /runs/compose]
    environment:
      PARLONS_BROKER_FILE: /secrets/_recorder/url
      PARLONS_TRACE_LIMIT: ${PARLONS_TRACE_LIMIT:-}
    volumes:
      - secret-recorder:/secrets/_recorder:ro
      - runs:/runs

  robot:
    <<: *service
    command: ["agent", "fork", "robot", "--wait-for-peers"]
    environment:
      PARLONS_BROKER_FILE: /secrets/robot/url
      PARLONS_STATE: /state
    volumes:
      - secret-robot:/secrets/robot:ro
      - state-robot:/state

  guard:
    <<: *service
    command: ["agent", "fork", "guard", "--wait-for-peers"]
    environment:
      PARLONS_BROKER_FILE: /secrets/guard/url
      PARLONS_STATE: /state
    volumes:
      - secret-guard:/secrets/guard:ro
      - state-guard:/state

  learner:
    <<: *service
    command: ["agent", "fork", "learner", "--wait-for-peers"]
    environment:
      PARLONS_BROKER_FILE: /secrets/learner/url
      PARLONS_STATE: /state
    volumes:
      - secret-learner:/secrets/learner:ro
      - state-learner:/state

  console:
    <<: *service
    command: [console, --host, 0.0.0.0, --port, "${PARLONS_CONSOLE_PORT:-8080}", --token-file, /state/token]
    ports: ["127.0.0.1:${PARLONS_CONSOLE_PORT:-8080}:${PARLONS_CONSOLE_PORT:-8080}"]
    environment:
      PARLONS_BROKER_FILE: /secrets/_console/url
      PARLONS_RUNS: /runs
    volumes:
      - secret-console:/secrets/_console:ro
      - runs:/runs
      - state-console:/state

  cli:
    <<: *parlons
    profiles: [cli]  # docker compose run --rm cli trace
    environment:
      PARLONS_BROKER_FILE: /secrets/_cli/url
      PARLONS_RUNS: /runs
    volumes:
      - secret-cli:/secrets/_cli:ro
      - runs:/runs

volumes:
  admin:
  runs:
  broker:
  state-console:
  secret-robot:
  secret-guard:
  secret-learner:
  secret-recorder:
  secret-console:
  secret-cli:
  state-robot:
  state-guard:
  state-learner:
