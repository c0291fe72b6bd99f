# Written by `parlons compose` for bank.
# Write it again after adding or removing agents. Changes of your own belong in an override file.
name: parlons-bank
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
        FOLDERS: "/secrets/account_1 /secrets/account_2 /secrets/account_3 /secrets/account_4 /secrets/teller_1 /secrets/teller_2 /secrets/customer /secrets/_recorder /secrets/_console /secrets/_cli /states/account_1 /states/account_2 /states/account_3 /states/account_4 /states/teller_1 /states/teller_2 /states/customer"
    command: [admit, "--scenario", bank, "--recorder", "--visitor", console, "--visitor", cli, "--replace"]
    depends_on:
      broker:
        condition: service_healthy
    environment:
      PARLONS_BROKER_FILE: /admin/url
      PARLONS_SECRETS: /secrets
      PARLONS_STATES: /states
    volumes:
    - admin:/admin:ro
    - secret-account_1:/secrets/account_1
    - secret-account_2:/secrets/account_2
    - secret-account_3:/secrets/account_3
    - secret-account_4:/secrets/account_4
    - secret-teller_1:/secrets/teller_1
    - secret-teller_2:/secrets/teller_2
    - secret-customer:/secrets/customer
    - secret-recorder:/secrets/_recorder
    - secret-console:/secrets/_console
    - secret-cli:/secrets/_cli
    - state-account_1:/states/account_1
    - state-account_2:/states/account_2
    - state-account_3:/states/account_3
    - state-account_4:/states/account_4
    - state-teller_1:/states/teller_1
    - state-teller_2:/states/teller_2
    - state-customer:/states/customer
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
  account_1:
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
      PARLONS_BROKER_FILE: /secrets/account_1/url
    volumes:
    - secret-account_1:/secrets/account_1:ro
    - state-account_1:/state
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
    command: [agent, bank, account_1, "--wait-for-peers"]
  account_2:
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
      PARLONS_BROKER_FILE: /secrets/account_2/url
    volumes:
    - secret-account_2:/secrets/account_2:ro
    - state-account_2:/state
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
    command: [agent, bank, account_2, "--wait-for-peers"]
  account_3:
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
      PARLONS_BROKER_FILE: /secrets/account_3/url
    volumes:
    - secret-account_3:/secrets/account_3:ro
    - state-account_3:/state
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
    command: [agent, bank, account_3, "--wait-for-peers"]
  account_4:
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
      PARLONS_BROKER_FILE: /secrets/account_4/url
    volumes:
    - secret-account_4:/secrets/account_4:ro
    - state-account_4:/state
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
    command: [agent, bank, account_4, "--wait-for-peers"]
  teller_1:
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
      PARLONS_BROKER_FILE: /secrets/teller_1/url
    volumes:
    - secret-teller_1:/secrets/teller_1:ro
    - state-teller_1:/state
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
    command: [agent, bank, teller_1, "--wait-for-peers"]
  teller_2:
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
      PARLONS_BROKER_FILE: /secrets/teller_2/url
    volumes:
    - secret-teller_2:/secrets/teller_2:ro
    - state-teller_2:/state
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
    command: [agent, bank, teller_2, "--wait-for-peers"]
  customer:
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
      PARLONS_BROKER_FILE: /secrets/customer/url
    volumes:
    - secret-customer:/secrets/customer:ro
    - state-customer:/state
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
    command: [agent, bank, customer, "--wait-for-peers"]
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
  secret-account_1: {}
  secret-account_2: {}
  secret-account_3: {}
  secret-account_4: {}
  secret-teller_1: {}
  secret-teller_2: {}
  secret-customer: {}
  secret-recorder: {}
  secret-console: {}
  secret-cli: {}
  state-account_1: {}
  state-account_2: {}
  state-account_3: {}
  state-account_4: {}
  state-teller_1: {}
  state-teller_2: {}
  state-customer: {}
