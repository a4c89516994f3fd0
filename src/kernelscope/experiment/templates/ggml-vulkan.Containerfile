# llama.cpp or whisper.cpp on Vulkan. BASE is an image of Debian or Ubuntu, and decides the version of Mesa.
ARG BASE
FROM ${BASE}
ARG DRIVERS=mesa-vulkan-drivers
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
    build-essential ca-certificates cmake git glslc libssl-dev libvulkan-dev spirv-headers ${DRIVERS}

# REF is a tag or a whole commit hash, so that the same arguments always give the same source.
ARG PROJECT=llama.cpp
ARG REF
ARG SOURCE=https://github.com/ggml-org/${PROJECT}
WORKDIR /opt/source
RUN git init --quiet . && git fetch --depth=1 "${SOURCE}" "${REF:?}" && git checkout --quiet FETCH_HEAD

ARG CMAKE_FLAGS=""
RUN cmake -B build -DCMAKE_BUILD_TYPE=Release -DGGML_VULKAN=ON \
    -DLLAMA_CURL=OFF -DLLAMA_BUILD_SERVER=OFF -DLLAMA_BUILD_TESTS=OFF ${CMAKE_FLAGS} \
 && cmake --build build --parallel "$(nproc)"
ENV PATH=/opt/source/build/bin:${PATH}
