apiVersion: stallgate.dev/v1alpha1
kind: Queue
metadata:
  name: default
spec:
  quota: {cpu: 8, memory: 16Gi}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  template:
    spec:
      restartPolicy: Never
      containers:
      - name: main
        image: example.com/train
        resources:
          requests:
            cpu: 1.5
            memory: 1Gi
---
apiVersion: stallgate.dev/v1alpha1
kind: WorkloadPolicy
metadata:
  name: training
spec:
  gang:
    jobs: Indexed
  topologyKey: example.com/rack
