# Needs the Secret `ocgl`, and an image that the cluster can pull: see docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [redis.yaml, api.yaml, worker.yaml]
images:
  - {name: ocgl, newName: ocgl, newTag: 0.2.0}
