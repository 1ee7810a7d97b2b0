# examples/multi_worker.py on two hosts. The image needs that file and lancefeed[tensorflow].
apiVersion: v1
kind: Service
metadata:
  name: trainer
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {job-name: trainer}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: trainer
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 0
  template:
    spec:
      subdomain: trainer
      restartPolicy: Never
      containers:
        - name: trainer
          image: trainer
          command: [python, examples/multi_worker.py, "grpc://lancefeed:7878/digits", --version, "1"]
          env:
            - name: INDEX
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
            - name: TF_CONFIG
              value: >-
                {"cluster": {"worker": ["trainer-0.trainer:2222", "trainer-1.trainer:2222"]},
                "task": {"type": "worker", "index": $(INDEX)}}
            - {name: LANCEFEED_TOKEN_FILE, value: /run/lancefeed/token}
          resources:
            requests: {cpu: "2", memory: 4Gi}
          volumeMounts:
            - {name: token, mountPath: /run/lancefeed, readOnly: true}
      volumes:
        - name: token
          secret: {secretName: lancefeed-token}
