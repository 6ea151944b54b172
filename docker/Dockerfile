FROM python:3.11.13-slim-bookworm

# PyPI's build has CUDA, and is several GB larger: --build-arg TORCH_INDEX=https://pypi.org/simple
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
RUN pip install --no-cache-dir --index-url "$TORCH_INDEX" torch==2.13.0

RUN --mount=target=/source,rw pip install --no-cache-dir /source
COPY --chmod=755 docker/keys.sh /usr/local/bin/ocgl-keys

# A new volume takes its owner from the folder that it is mounted on.
RUN useradd --uid 10001 --user-group --create-home ocgl \
    && install -d -o ocgl /keys/api /keys/read /keys/redis /keys/grafana
USER 10001
WORKDIR /home/ocgl

# Compiles the kernels now, and not at each worker's start.
ENV NUMBA_CACHE_DIR=/home/ocgl/kernels
RUN python -c "import torch; from ocgl.model.engine.warm_up import warm_up; warm_up(torch.device('cpu'))"

CMD ["ocgl", "--help"]
