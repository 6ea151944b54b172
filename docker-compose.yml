# docker compose up -d                 the console on :8000, Grafana on :3000, Prometheus on :9090
# docker compose run --rm keys show    the keys that the first start generated
name: ocgl

x-ocgl: &ocgl
  build:
    context: .
    dockerfile: docker/Dockerfile
  entrypoint: [ocgl-keys, run]
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-server: &server
  <<: *ocgl
  restart: unless-stopped
  stop_grace_period: 30s  # a worker hands its graphs over first
  volumes:
    - api-key:/keys/api:ro
    - read-key:/keys/read:ro
    - redis-key:/keys/redis:ro
  depends_on:
    redis: {condition: service_healthy}

x-environment: &environment
  KEYS: /keys
  REDIS_ADDRESS: redis:6379
  OCGL_HOST: 0.0.0.0

x-health: &health
  interval: 10s
  timeout: 5s
  retries: 3
  start_period: 5m

x-after-keys: &after-keys
  keys: {condition: service_completed_successfully}

services:
  keys:
    <<: *ocgl
    entrypoint: [ocgl-keys]
    command: [make]
    environment: {KEYS: /keys}
    network_mode: none
    volumes:
      - api-key:/keys/api
      - read-key:/keys/read
      - redis-key:/keys/redis
      - grafana-key:/keys/grafana

  redis:
    image: redis:7.4.6-alpine
    restart: unless-stopped
    command: >-
      redis-server /keys/redis/password.conf --dir /data --port 6379 --bind 0.0.0.0
      --appendonly yes --appendfsync always --save "" --rdbcompression no --stream-node-max-entries 1
      --maxmemory ${OCGL_REDIS_MEMORY:-4096}mb --maxmemory-policy noeviction --loglevel warning
    volumes:
      - redis-data:/data
      - redis-key:/keys/redis:ro
    depends_on: *after-keys
    healthcheck:
      <<: *health
      test: REDISCLI_AUTH=$$(cat /keys/redis/key) redis-cli -p 6379 ping | grep -q PONG

  api:
    <<: *server
    command: [ocgl, api]
    environment:
      <<: *environment
      OCGL_PORT: 8000
      OCGL_WORKERS: ${OCGL_WORKERS:-1}
    ports: ["127.0.0.1:${OCGL_PORT:-8000}:8000"]
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:8000/readyz')"]

  worker:  # publishes no port, so that --scale can multiply it
    <<: *server
    command: [ocgl, worker]
    environment:
      <<: *environment
      OCGL_METRICS_PORT: 9100
      OCGL_MEMORY: ${OCGL_MEMORY:-}
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:9100/readyz')"]

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    volumes:
      - ./docker/prometheus:/etc/prometheus:ro
      - prometheus-data:/prometheus
      - read-key:/keys/read:ro
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]
    depends_on: *after-keys
    healthcheck:
      <<: *health
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]

  grafana:
    image: grafana/grafana:12.1.1
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /keys/grafana/key
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/learning.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
    volumes:
      - ./docker/grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./docker/grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./docker/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana-data:/var/lib/grafana
      - grafana-key:/keys/grafana:ro
    ports: ["127.0.0.1:${GRAFANA_PORT:-3000}:3000"]
    depends_on: *after-keys
    healthcheck:
      <<: *health
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]

  demo:
    <<: *ocgl
    profiles: [demo]
    command: [ocgl, replay, "synthetic:nodes=${DEMO_NODES:-60000}"]
    environment:
      KEYS: /keys
      OCGL_URL: http://api:8000
      OCGL_GRAPH: demo
      OCGL_ORDER: random
      OCGL_LABEL_DELAY: 200
      OCGL_RATE: ${DEMO_RATE:-100}
    volumes: ["api-key:/keys/api:ro"]
    depends_on:
      api: {condition: service_healthy}

volumes:
  redis-data:
  prometheus-data:
  grafana-data:
  api-key:
  read-key:
  redis-key:
  grafana-key:
