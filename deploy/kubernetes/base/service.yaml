# Headless, so that its name resolves to every ready worker and clients spread their own reads.
apiVersion: v1
kind: Service
metadata:
  name: lancefeed
spec:
  clusterIP: None
  selector: {app: lancefeed}
  ports:
    - {name: grpc, port: 7878, appProtocol: grpc}
    - {name: data, port: 7879}
