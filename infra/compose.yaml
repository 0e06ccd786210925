# A team's servers and one worker. docs/deployment.md has the steps; .env holds the passwords.
name: trainshed

x-service: &service
  restart: unless-stopped
  init: true

x-trainshed: &trainshed
  <<: *service
  image: trainshed
  pull_policy: never
  build: {context: .., dockerfile: infra/Dockerfile}

x-health: &health
  interval: 5s
  timeout: 5s
  retries: 5
  start_period: 2m

x-worker: &worker
  <<: *trainshed
  command: [sh, -c, "exec trainshed up /recipes/*.yaml"]
  stop_grace_period: 40s
  shm_size: 2gb
  environment:
    PREFECT_API_URL: http://prefect:4200/api
    PREFECT_UI_URL: ${PREFECT_ADDRESS:-http://127.0.0.1:4200}
    PREFECT_API_AUTH_STRING: team:${PREFECT_PASSWORD:?set it in infra/.env}
    MLFLOW_TRACKING_URI: http://mlflow:5000
    TRAINSHED_MLFLOW_UI: ${MLFLOW_ADDRESS:-http://127.0.0.1:5000}
    MLFLOW_TRACKING_USERNAME: admin
    MLFLOW_TRACKING_PASSWORD: ${MLFLOW_PASSWORD:?set it in infra/.env}
  volumes:
    - worker:/state
    - ${RECIPES:?name the folder of your recipes and their data in infra/.env}:/recipes
  healthcheck:
    <<: *health
    test: [CMD, python, -c, "import psutil; assert any('trainshed.servers.worker' in own.cmdline() for own in psutil.process_iter())"]
  depends_on:
    prefect: {condition: service_healthy}
    mlflow: {condition: service_healthy}

services:
  postgres:
    <<: *service
    image: postgres:17
    environment:
      POSTGRES_USER: shed
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in infra/.env}
    volumes:
      - postgres:/var/lib/postgresql/data
      - ./databases.sql:/docker-entrypoint-initdb.d/databases.sql:ro
    healthcheck:
      <<: *health
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, shed]

  storage:
    <<: *service
    build: {context: .., dockerfile: infra/Dockerfile, target: storage}
    command: [sh, -c, "mkdir -p store/mlflow && exec minio server --quiet --address 0.0.0.0:9000 store"]
    environment:
      MINIO_ROOT_USER: shed
      MINIO_ROOT_PASSWORD: ${STORAGE_PASSWORD:?set it in infra/.env}
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
    volumes:
      - objects:/objects
    healthcheck:
      <<: *health
      test: [CMD, bash, -c, "exec 3<>/dev/tcp/127.0.0.1/9000 && printf 'GET /minio/health/cluster HTTP/1.0\\r\\nHost: localhost\\r\\n\\r\\n' >&3 && grep -q '200 OK' <&3"]

  mlflow:
    <<: *trainshed
    command:
      - mlflow
      - server
      - --host=0.0.0.0
      - --port=5000
      - --workers=${MLFLOW_WORKERS:-2}
      - --app-name=basic-auth
      - --artifacts-destination=s3://mlflow
      - --allowed-hosts=mlflow:5000,127.0.0.1:*,localhost:*,${MLFLOW_HOST:-localhost}
      - --cors-allowed-origins=${MLFLOW_ADDRESS:-http://127.0.0.1:5000}
    environment:
      MLFLOW_BACKEND_STORE_URI: postgresql+psycopg://shed:${POSTGRES_PASSWORD:?}@postgres:5432/mlflow
      MLFLOW_AUTH_CONFIG_PATH: /infra/mlflow-auth.ini
      MLFLOW_AUTH_ADMIN_PASSWORD: ${MLFLOW_PASSWORD:?}
      MLFLOW_FLASK_SERVER_SECRET_KEY: ${MLFLOW_SECRET:?set it in infra/.env}
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
      MLFLOW_ENABLE_AI_GATEWAY: "false"
      AWS_ENDPOINT_URL: http://storage:9000
      AWS_ACCESS_KEY_ID: shed
      AWS_SECRET_ACCESS_KEY: ${STORAGE_PASSWORD:?}
      AWS_EC2_METADATA_DISABLED: "true"
    ports: ["127.0.0.1:5000:5000"]
    volumes:
      - mlflow:/state
      - ./mlflow-auth.ini:/infra/mlflow-auth.ini:ro
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:5000/health')"]
    depends_on:
      postgres: {condition: service_healthy}
      storage: {condition: service_healthy}

  prefect:
    <<: *trainshed
    command: [prefect, server, start, --host=0.0.0.0, --port=4200]
    environment:
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://shed:${POSTGRES_PASSWORD:?}@postgres:5432/prefect
      PREFECT_SERVER_API_AUTH_STRING: team:${PREFECT_PASSWORD:?}
      PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS: ${PREFECT_ADDRESS:-http://127.0.0.1:4200}
      PREFECT_SERVER_UI_API_URL: /api
      PREFECT_SERVER_UI_STATIC_DIRECTORY: /state/ui
      PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT: "false"
    ports: ["127.0.0.1:4200:4200"]
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:4200/api/health')"]
    depends_on:
      postgres: {condition: service_healthy}

  worker:
    <<: *worker
    profiles: [cpu]

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

volumes:
  postgres:
  objects:
  mlflow:
  worker:
