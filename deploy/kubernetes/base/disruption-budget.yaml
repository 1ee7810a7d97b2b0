apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: lancefeed
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: lancefeed}
