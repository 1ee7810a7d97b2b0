apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: lancefeed
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: lancefeed}
  minReplicas: 2
  maxReplicas: 32
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}
