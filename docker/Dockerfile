FROM python:3.11.13-slim-bookworm

# LightGBM's wheel needs the system's OpenMP runtime.
RUN apt-get update && apt-get install --yes --no-install-recommends libgomp1 && rm -r /var/lib/apt/lists/*

# For a GPU, pass --build-arg TORCH_INDEX=https://pypi.org/simple. That build has CUDA, and is several GB larger.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
RUN pip install --no-cache-dir --index-url "$TORCH_INDEX" torch==2.13.0

RUN --mount=target=/source,rw pip install --no-cache-dir /source
COPY --chmod=755 docker/keys.sh /usr/local/bin/ocgl-keys

# A new volume takes its owner from the folder that it is mounted on.
RUN useradd --uid 10001 --user-group --create-home ocgl \
    && install -d -o ocgl /keys/api /keys/read /keys/redis /keys/grafana
USER 10001
WORKDIR /home/ocgl

# Compile the Numba kernels into the image, so that a worker need not do it at each start.
ENV NUMBA_CACHE_DIR=/home/ocgl/kernels
RUN python -c "import torch; from ocgl.model.engine.warm_up import warm_up; warm_up(torch.device('cpu'))"

CMD ["ocgl", "--help"]
