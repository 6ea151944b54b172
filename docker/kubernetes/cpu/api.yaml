apiVersion: v1
kind: Service
metadata: {name: ocgl}
spec:
  selector: {app: ocgl-api}
  ports: [{name: http, port: 8000, targetPort: http}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: ocgl-api}
spec:
  replicas: 2
  selector:
    matchLabels: {app: ocgl-api}
  template:
    metadata:
      labels: {app: ocgl-api}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false  # otherwise Kubernetes would set OCGL_PORT to the Service's address
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: api
          image: ocgl
          args: [ocgl, api, --host, 0.0.0.0, --port, "8000"]
          envFrom: [{secretRef: {name: ocgl}}]
          ports: [{name: http, containerPort: 8000}]
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:  # slow to fail, because the API can still store writes while a worker restarts
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 12
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          lifecycle:
            preStop:  # wait until the Service has stopped sending requests here
              exec: {command: [sleep, "5"]}
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
