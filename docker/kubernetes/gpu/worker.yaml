apiVersion: apps/v1
kind: Deployment
metadata: {name: ocgl-worker}
spec:
  replicas: 1
  template:
    spec:
      tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
      containers:
        - name: worker
          image: ocgl-gpu
          env: [{name: OCGL_DEVICE, value: cuda}]
          resources:
            limits: {nvidia.com/gpu: 1}
