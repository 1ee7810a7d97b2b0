# Two workers over one folder:
#   export LANCEFEED_TOKEN=$(openssl rand -hex 32) LANCEFEED_DATA=/data && docker compose -f deploy/compose.yaml up
# Read from both with grpc://HOST:7878,HOST:7879/name.
# A data port is published under its own number, which is the one that the worker tells clients.
name: lancefeed

x-worker: &worker
  build: ..
  restart: unless-stopped
  stop_grace_period: 30s
  mem_limit: 6g
  read_only: true
  tmpfs: [/tmp]
  environment: &environment
    LANCEFEED_TOKEN: ${LANCEFEED_TOKEN:?set it to the token that trainers must send}
    LANCEFEED_CACHE_DIR: /cache
  volumes:
    - ${LANCEFEED_DATA:?set it to the folder that holds the datasets}:/data:ro
    - /cache

services:
  worker-0:
    <<: *worker
    environment: {<<: *environment, LANCEFEED_DATA_PORT: "7888"}
    ports: ["7878:7878", "7888:7888"]
  worker-1:
    <<: *worker
    environment: {<<: *environment, LANCEFEED_DATA_PORT: "7889"}
    ports: ["7879:7878", "7889:7889"]
