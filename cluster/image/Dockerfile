# One image for Ray's head, its workers and the MLflow server. Build it from the checkout's root:
#   docker build -f cluster/image/Dockerfile -t doubledip:0.1.0 .
FROM python:3.12-slim

# KubeRay's probes call wget; the cluster launcher reaches workers with ssh and rsync;
# torch.compile needs a C++ compiler.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ openssh-client procps rsync wget \
    && rm -rf /var/lib/apt/lists/*

ARG RAY_VERSION=2.61.0
# torch's wheels bring their own CUDA libraries. boto3 and psycopg2 serve MLflow and the launcher.
RUN --mount=type=bind,target=/source --mount=type=cache,target=/root/.cache/pip \
    pip install /source "ray==${RAY_VERSION}" boto3 psycopg2-binary

ENV RAY_AUTH_MODE=token \
    RAY_USAGE_STATS_ENABLED=0 \
    MLFLOW_DISABLE_TELEMETRY=true \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility

RUN useradd --create-home --uid 1000 ray
USER 1000
WORKDIR /home/ray
CMD ["doubledip", "--help"]
