# Gives each worker a GPU. A rolling upgrade needs one more to be free.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../cpu]
patches: [{path: worker.yaml}]
images:
  - {name: ocgl-gpu, newName: ocgl-gpu, newTag: 0.2.0}
