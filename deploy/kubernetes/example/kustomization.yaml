# Copy this folder, set the images and the root, write a token, and apply it:
#   openssl rand -hex 32 > token && kubectl apply -k .
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
  - trainer.yaml
images:
  - {name: lancefeed, newName: registry.example/lancefeed, newTag: 0.3.0}
  - {name: trainer, newName: registry.example/trainer, newTag: 0.3.0}
configMapGenerator:
  - name: lancefeed
    literals:
      - LANCEFEED_ROOT=s3://your-bucket/datasets
      - AWS_REGION=us-east-1
secretGenerator:
  - name: lancefeed-token
    files: [token]
