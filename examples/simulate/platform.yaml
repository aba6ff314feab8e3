# Four teams in two departments share six nodes of 8 GPUs, of two kinds. platform.csv has a day of their jobs.
apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: Node, metadata: {name: h100-1, labels: {tier: gpu, gpu: h100}}, status: {allocatable: {cpu: 64, memory: 512Gi, nvidia.com/gpu: 8}}}
- {apiVersion: v1, kind: Node, metadata: {name: h100-2, labels: {tier: gpu, gpu: h100}}, status: {allocatable: {cpu: 64, memory: 512Gi, nvidia.com/gpu: 8}}}
- {apiVersion: v1, kind: Node, metadata: {name: h100-3, labels: {tier: gpu, gpu: h100}}, status: {allocatable: {cpu: 64, memory: 512Gi, nvidia.com/gpu: 8}}}
- {apiVersion: v1, kind: Node, metadata: {name: h100-4, labels: {tier: gpu, gpu: h100}}, status: {allocatable: {cpu: 64, memory: 512Gi, nvidia.com/gpu: 8}}}
- {apiVersion: v1, kind: Node, metadata: {name: a100-1, labels: {tier: gpu, gpu: a100}}, status: {allocatable: {cpu: 64, memory: 512Gi, nvidia.com/gpu: 8}}}
- {apiVersion: v1, kind: Node, metadata: {name: a100-2, labels: {tier: gpu, gpu: a100}}, status: {allocatable: {cpu: 64, memory: 512Gi, nvidia.com/gpu: 8}}}
---
apiVersion: stallgate.dev/v1alpha1
kind: Pool
metadata: {name: company}
spec:
  nodeSelector: {tier: gpu}
  reclaimAfter: 10m
  flavors:
  - {name: a100, nodeLabels: {gpu: a100}, capacity: {nvidia.com/gpu: 16}}
  - {name: h100, nodeLabels: {gpu: h100}, capacity: {nvidia.com/gpu: 32}}
---
apiVersion: stallgate.dev/v1alpha1
kind: Pool
metadata: {name: research}
spec:
  parent: company
  guaranteed: {nvidia.com/gpu: 24}
---
apiVersion: stallgate.dev/v1alpha1
kind: Pool
metadata: {name: product}
spec:
  parent: company
  guaranteed: {nvidia.com/gpu: 22}
---
apiVersion: stallgate.dev/v1alpha1
kind: Queue
metadata: {name: default, namespace: language}
spec:
  pool: research
  quota: {nvidia.com/gpu: 36}
  flavors:
  - {name: h100, quota: {nvidia.com/gpu: 32}, guaranteed: {nvidia.com/gpu: 16}}
  - {name: a100, quota: {nvidia.com/gpu: 8}}
  budget: {per: Day, hours: {nvidia.com/gpu: 500}}
---
apiVersion: stallgate.dev/v1alpha1
kind: Queue
metadata: {name: default, namespace: students}
spec:
  pool: research
  quota: {nvidia.com/gpu: 8}
  flavors:
  - {name: a100}
  shareBy: user
  budget: {per: Day, hours: {nvidia.com/gpu: 30}}
---
apiVersion: stallgate.dev/v1alpha1
kind: Queue
metadata: {name: default, namespace: vision}
spec:
  pool: product
  guaranteed: {nvidia.com/gpu: 16}
  quota: {nvidia.com/gpu: 24}
  budget: {per: Week, hours: {nvidia.com/gpu: 1500}}
---
apiVersion: stallgate.dev/v1alpha1
kind: Queue
metadata: {name: default, namespace: speech}
spec:
  pool: product
  guaranteed: {nvidia.com/gpu: 6}
  quota: {nvidia.com/gpu: 16}
---
apiVersion: stallgate.dev/v1alpha1
kind: Queue
metadata: {name: online, namespace: speech}
spec:
  pool: company   # so its guarantee holds even while its department borrows
  guaranteed: {nvidia.com/gpu: 2}
  quota: {nvidia.com/gpu: 2}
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
    metadata: {labels: {app: transcribe, stallgate.dev/queue: online}}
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
