apiVersion: v1
kind: Service
metadata: {name: ocgl-redis}
spec:
  clusterIP: None
  selector: {app: ocgl-redis}
  ports: [{name: redis, port: 6379}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: ocgl-redis}
spec:
  serviceName: ocgl-redis
  selector:
    matchLabels: {app: ocgl-redis}
  template:
    metadata:
      labels: {app: ocgl-redis}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 999, fsGroup: 999, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: redis
          image: redis:7.4.6-alpine
          args: [
            redis-server, --dir, /data, --requirepass, $(REDISCLI_AUTH),
            --appendonly, "yes", --appendfsync, always, --save, "", --rdbcompression, "no",
            --stream-node-max-entries, "1", --maxmemory, 4096mb, --maxmemory-policy, noeviction
          ]
          env:
            - name: REDISCLI_AUTH
              valueFrom: {secretKeyRef: {name: ocgl, key: REDIS_PASSWORD}}
          ports: [{name: redis, containerPort: 6379}]
          readinessProbe:
            exec: {command: [sh, -c, redis-cli ping | grep -q PONG]}
            periodSeconds: 5
          livenessProbe:
            tcpSocket: {port: redis}
          resources:  # Redis forks to rewrite its append-only file, which can double its memory
            requests: {cpu: 500m, memory: 5Gi}
            limits: {memory: 8Gi}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
