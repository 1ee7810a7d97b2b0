# Two workers over one folder:
#   LANCEFEED_DATA=/data LANCEFEED_TOKEN=... docker compose -f deploy/compose.yaml up
# Read from both with grpc://HOST:7878,HOST:7879/name.
name: lancefeed

x-worker: &worker
  build: ..
  restart: unless-stopped
  stop_grace_period: 30s
  read_only: true
  tmpfs: [/tmp]
  environment:
    LANCEFEED_TOKEN: ${LANCEFEED_TOKEN:?set it to the token that trainers must send}
  volumes:
    - ${LANCEFEED_DATA:?set it to the folder that holds the datasets}:/data:ro

services:
  worker-0:
    <<: *worker
    ports: ["7878:7878"]
  worker-1:
    <<: *worker
    ports: ["7879:7878"]
