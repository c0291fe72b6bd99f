# Written by `parlons compose` for market.
# Write it again after adding or removing agents. Changes of your own belong in an override file.
name: parlons-market
services:
  broker:
    image: rabbitmq:4.2-management
    hostname: broker
    restart: unless-stopped
    attach: false
    command:
    - bash
    - "-euc"
    - |
      founder=
      if [ ! -s /admin/url ]; then
        echo "amqp://admin:$$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')@broker" >/admin/url
        founder=yes
      fi
      sed -i 's/@.*/@broker/' /admin/url
      chown -R 1000 /admin && chmod 700 /admin
      export RABBITMQ_DEFAULT_USER=admin RABBITMQ_DEFAULT_PASS="$$(cut -d: -f3 /admin/url | cut -d@ -f1)"
      exec docker-entrypoint.sh rabbitmq-server
    healthcheck:
      test: [CMD, bash, "-c", "exec 3<>/dev/tcp/127.0.0.1/5672"]
      interval: "2s"
      start_period: "3m"
    volumes:
    - broker:/var/lib/rabbitmq
    - admin:/admin
    logging:
      driver: json-file
      options:
        max-size: "10m"
        max-file: "3"
  base-image-1:
    image: python:3.13-slim
    deploy:
      replicas: 0
  admission:
    image: "${COMPOSE_PROJECT_NAME}:local"
    pull_policy: build
    cap_drop: [ALL]
    logging:
      driver: json-file
      options:
        max-size: "10m"
        max-file: "3"
    build:
      context: ".."
      dockerfile: Dockerfile
      args:
        EXTRAS: ""
        FOLDERS: "/secrets/shippers /secrets/bikes /secrets/vans /secrets/_recorder /secrets/_console /secrets/_cli /states/shippers /states/bikes /states/vans"
    command: [admit, "--scenario", market, "--recorder", "--visitor", console, "--visitor", cli, "--replace"]
    depends_on:
      broker:
        condition: service_healthy
    environment:
      PARLONS_BROKER_FILE: /admin/url
      PARLONS_SECRETS: /secrets
      PARLONS_STATES: /states
    volumes:
    - admin:/admin:ro
    - secret-shippers:/secrets/shippers
    - secret-bikes:/secrets/bikes
    - secret-vans:/secrets/vans
    - secret-recorder:/secrets/_recorder
    - secret-console:/secrets/_console
    - secret-cli:/secrets/_cli
    - state-shippers:/states/shippers
    - state-bikes:/states/bikes
    - state-vans:/states/vans
  recorder:
    image: "${COMPOSE_PROJECT_NAME}:local"
    pull_policy: never
    cap_drop: [ALL]
    logging:
      driver: json-file
      options:
        max-size: "10m"
        max-file: "3"
    environment:
      PARLONS_TRACE_LIMIT: "${PARLONS_TRACE_LIMIT:-}"
      PARLONS_HEALTH: /tmp/health
      PARLONS_BROKER_FILE: /secrets/_recorder/url
    volumes:
    - secret-recorder:/secrets/_recorder:ro
    - runs:/runs
    restart: unless-stopped
    stop_grace_period: "30s"
    depends_on:
      admission:
        condition: service_completed_successfully
    healthcheck:
      test: [CMD, parlons, health]
      interval: "15s"
      retries: 2
      start_period: "3m"
    command: [record, "--out", /runs/compose]
  shippers:
    image: "${COMPOSE_PROJECT_NAME}:local"
    pull_policy: never
    cap_drop: [ALL]
    logging:
      driver: json-file
      options:
        max-size: "10m"
        max-file: "3"
    environment:
      PARLONS_STATE: /state
      PARLONS_HEALTH: /tmp/health
      PARLONS_BROKER_FILE: /secrets/shippers/url
    volumes:
    - secret-shippers:/secrets/shippers:ro
    - state-shippers:/state
    restart: unless-stopped
    stop_grace_period: "30s"
    depends_on:
      admission:
        condition: service_completed_successfully
    healthcheck:
      test: [CMD, parlons, health]
      interval: "15s"
      retries: 2
      start_period: "3m"
    command: [agent, market, shippers, "--wait-for-peers"]
  bikes:
    image: "${COMPOSE_PROJECT_NAME}:local"
    pull_policy: never
    cap_drop: [ALL]
    logging:
      driver: json-file
      options:
        max-size: "10m"
        max-file: "3"
    environment:
      PARLONS_STATE: /state
      PARLONS_HEALTH: /tmp/health
      PARLONS_BROKER_FILE: /secrets/bikes/url
    volumes:
    - secret-bikes:/secrets/bikes:ro
    - state-bikes:/state
    restart: unless-stopped
    stop_grace_period: "30s"
    depends_on:
      admission:
        condition: service_completed_successfully
    healthcheck:
      test: [CMD, parlons, health]
      interval: "15s"
      retries: 2
      start_period: "3m"
    command: [agent, market, bikes, "--wait-for-peers"]
  vans:
    image: "${COMPOSE_PROJECT_NAME}:local"
    pull_policy: never
    cap_drop: [ALL]
    logging:
      driver: json-file
      options:
        max-size: "10m"
        max-file: "3"
    environment:
      PARLONS_STATE: /state
      PARLONS_HEALTH: /tmp/health
      PARLONS_BROKER_FILE: /secrets/vans/url
    volumes:
    - secret-vans:/secrets/vans:ro
    - state-vans:/state
    restart: unless-stopped
    stop_grace_period: "30s"
    depends_on:
      admission:
        condition: service_completed_successfully
    healthcheck:
      test: [CMD, parlons, health]
      interval: "15s"
      retries: 2
      start_period: "3m"
    command: [agent, market, vans, "--wait-for-peers"]
  console:
    image: "${COMPOSE_PROJECT_NAME}:local"
    pull_policy: never
    cap_drop: [ALL]
    logging:
      driver: json-file
      options:
        max-size: "10m"
        max-file: "3"
    environment:
      PARLONS_RUNS: /runs
      PARLONS_BROKER_FILE: /secrets/_console/url
    volumes:
    - secret-console:/secrets/_console:ro
    - runs:/runs
    - state-console:/state
    restart: unless-stopped
    stop_grace_period: "30s"
    depends_on:
      admission:
        condition: service_completed_successfully
    healthcheck:
      test: [CMD, python, "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', ${PARLONS_CONSOLE_PORT:-8080}); c.request('GET', '/'); c.getresponse()"]
      interval: "15s"
      retries: 2
      start_period: "3m"
    command: [console, "--host", "0.0.0.0", "--port", "${PARLONS_CONSOLE_PORT:-8080}", "--token-file", /state/token]
    ports:
    - "127.0.0.1:${PARLONS_CONSOLE_PORT:-8080}:${PARLONS_CONSOLE_PORT:-8080}"
  cli:
    image: "${COMPOSE_PROJECT_NAME}:local"
    pull_policy: never
    cap_drop: [ALL]
    logging:
      driver: json-file
      options:
        max-size: "10m"
        max-file: "3"
    environment:
      PARLONS_RUNS: /runs
      PARLONS_BROKER_FILE: /secrets/_cli/url
    volumes:
    - secret-cli:/secrets/_cli:ro
    - runs:/runs
    profiles: [cli]
volumes:
  admin: {}
  runs: {}
  broker: {}
  state-console: {}
  secret-shippers: {}
  secret-bikes: {}
  secret-vans: {}
  secret-recorder: {}
  secret-console: {}
  secret-cli: {}
  state-shippers: {}
  state-bikes: {}
  state-vans: {}
