apiVersion: apps/v1
kind: Deployment
metadata: {name: ocgl-worker}
spec:
  replicas: 2
  strategy:  # start the new worker first, so that the old one can hand its graphs over to it
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app: ocgl-worker}
  template:
    metadata:
      labels: {app: ocgl-worker}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: worker
          image: ocgl
          args: [ocgl, worker, --host, 0.0.0.0, --metrics-port, "9100", --threads, "1"]
          envFrom: [{secretRef: {name: ocgl}}]
          ports: [{name: metrics, containerPort: 9100}]
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            requests: {cpu: "1", memory: 4Gi}
            limits: {memory: 8Gi}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: ocgl-worker}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: ocgl-worker}
