# PyTorch from wheels, which bring their own ROCm or CUDA. INDEX is the address of the wheels for one version
# of either. Without it, pip's usual index serves the CUDA build.
ARG PYTHON=3.12
ARG BASE=python:${PYTHON}-slim
FROM ${BASE}
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends libatomic1 libgomp1 libnuma1

ARG TORCH=torch
ARG INDEX=""
RUN python3 -m venv /opt/torch \
 && /opt/torch/bin/pip install --no-cache-dir ${INDEX:+--index-url=${INDEX}} "${TORCH}" numpy
ENV PATH=/opt/torch/bin:${PATH}
