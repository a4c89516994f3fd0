# llama.cpp or whisper.cpp on HIP. BASE is an image of Ubuntu with a whole ROCm in /opt/rocm.
ARG BASE
FROM ${BASE}
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
    build-essential ca-certificates cmake git libssl-dev

# REF is a tag or a whole commit hash, so that the same arguments always give the same source.
ARG PROJECT=llama.cpp
ARG REF
ARG SOURCE=https://github.com/ggml-org/${PROJECT}
WORKDIR /opt/source
RUN git init --quiet . && git fetch --depth=1 "${SOURCE}" "${REF:?}" && git checkout --quiet FETCH_HEAD

ARG GFX
ARG CMAKE_FLAGS=""
RUN HIPCXX=/opt/rocm/llvm/bin/clang HIP_PATH=/opt/rocm \
    cmake -B build -DCMAKE_BUILD_TYPE=Release -DGGML_HIP=ON -DGPU_TARGETS="${GFX:?}" -DAMDGPU_TARGETS="${GFX}" \
    -DLLAMA_CURL=OFF -DLLAMA_BUILD_SERVER=OFF -DLLAMA_BUILD_TESTS=OFF ${CMAKE_FLAGS} \
 && cmake --build build --parallel "$(nproc)"
ENV PATH=/opt/source/build/bin:${PATH}
