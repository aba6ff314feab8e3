# Four teams share six nodes of 8 GPUs. platform.csv has a day of their jobs.
apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: Node, metadata: {name: gpu-1, labels: {tier: gpu}}, status: {allocatable: {cpu: 64, memory: 512Gi, nvidia.com/gpu: 8}}}
- {apiVersion: v1, kind: Node, metadata: {name: gpu-2, labels: {tier: gpu}}, status: {allocatable: {cpu: 64, memory: 512Gi, nvidia.com/gpu: 8}}}
- {apiVersion: v1, kind: Node, metadata: {name: gpu-3, labels: {tier: gpu}}, status: {allocatable: {cpu: 64, memory: 512Gi, nvidia.com/gpu: 8}}}
- {apiVersion: v1, kind: Node, metadata: {name: gpu-4, labels: {tier: gpu}}, status: {allocatable: {cpu: 64, memory: 512Gi, nvidia.com/gpu: 8}}}
- {apiVersion: v1, kind: Node, metadata: {name: gpu-5, labels: {tier: gpu}}, status: {allocatable: {cpu: 64, memory: 512Gi, nvidia.com/gpu: 8}}}
- {apiVersion: v1, kind: Node, metadata: {name: gpu-6, labels: {tier: gpu}}, status: {allocatable: {cpu: 64, memory: 512Gi, nvidia.com/gpu: 8}}}
---
apiVersion: stallgate.dev/v1alpha1
kind: Pool
metadata: {name: gpus}
spec:
  nodeSelector: {tier: gpu}
  reclaimAfter: 10m
---
apiVersion: stallgate.dev/v1alpha1
kind: Queue
metadata: {name: default, namespace: language}
spec:
  pool: gpus
  guaranteed: {nvidia.com/gpu: 16}
  quota: {nvidia.com/gpu: 40}
---
apiVersion: stallgate.dev/v1alpha1
kind: Queue
metadata: {name: default, namespace: vision}
spec:
  pool: gpus
  guaranteed: {nvidia.com/gpu: 16}
  quota: {nvidia.com/gpu: 24}
  budget: {per: Week, hours: {nvidia.com/gpu: 1500}}
---
apiVersion: stallgate.dev/v1alpha1
kind: Queue
metadata: {name: default, namespace: speech}
spec:
  pool: gpus
  guaranteed: {nvidia.com/gpu: 8}
  quota: {nvidia.com/gpu: 16}
---
apiVersion: stallgate.dev/v1alpha1
kind: Queue
metadata: {name: default, namespace: students}
spec:
  pool: gpus
  quota: {nvidia.com/gpu: 8}
  shareBy: user
  budget: {per: Day, hours: {nvidia.com/gpu: 30}}
---
# A service, which holds its GPUs all day.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: transcribe
  namespace: speech
spec:
  replicas: 2
  selector: {matchLabels: {app: transcribe}}
  template:
    metadata: {labels: {app: transcribe}}
    spec:
      containers:
      - {name: main, image: example.com/transcribe, resources: {limits: {cpu: 8, nvidia.com/gpu: 1}}}
---
# A gang that needs three whole nodes at once.
apiVersion: batch/v1
kind: Job
metadata:
  name: pretrain
  namespace: language
  annotations: {stallgate.dev/simulate-at: 5h, stallgate.dev/simulate-for: 4h}
spec:
  parallelism: 3
  completions: 3
  template:
    metadata:
      labels: {stallgate.dev/gang: pretrain}
      annotations: {stallgate.dev/gang-size: "3"}
    spec:
      restartPolicy: Never
      activeDeadlineSeconds: 18000
      containers:
      - {name: main, image: example.com/pretrain, resources: {limits: {cpu: 48, nvidia.com/gpu: 8}}}
