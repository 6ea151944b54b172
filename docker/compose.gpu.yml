# docker compose -f docker-compose.yml -f docker/compose.gpu.yml up -d --build
services:
  worker:
    build:
      args: {TORCH_INDEX: "https://pypi.org/simple"}
    environment:
      OCGL_DEVICE: cuda
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}
