# From the repository's root: docker build -f infra/Dockerfile -t trainshed .
# PyPI's torch brings its CUDA libraries, so one image serves machines with and without a GPU.

FROM mambaorg/micromamba:2 AS storage
RUN micromamba install -y -n base -c conda-forge minio-server && micromamba clean -y --all
USER root
RUN mkdir /objects && chown "$MAMBA_USER" /objects
USER $MAMBA_USER
WORKDIR /objects

FROM python:3.14-slim AS trainshed
COPY . /source
# LoadGen has no wheel for this Python, so pip builds it.
RUN apt-get update && apt-get install -y --no-install-recommends g++ && rm -r /var/lib/apt/lists
RUN pip install --no-cache-dir --constraint /source/constraints.txt "/source[ctranslate2,loadtest,servers]" \
    && rm -r /source \
    && useradd --create-home --uid 1000 trainshed \
    && install -d -o trainshed -m 700 /state
ENV TRAINSHED_HOME=/state/home \
    NUMBA_CACHE_DIR=/state/kernels \
    DO_NOT_TRACK=1 \
    PREFECT_SERVER_ANALYTICS_ENABLED=false \
    MLFLOW_DISABLE_TELEMETRY=true \
    MLFLOW_MODEL_CATALOG_URI=""
USER 1000
WORKDIR /state
CMD ["trainshed", "--help"]
