# The head and two workers start only if there is also room for the job's submitter, which is made later. Needs KubeRay.
apiVersion: v1
kind: Namespace
metadata:
  name: tuning
  labels: {stallgate.dev/enabled: "true"}
---
apiVersion: stallgate.dev/v1alpha1
kind: WorkloadPolicy
metadata: {name: tuning}
spec:
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: tuning}}
  gang: {frameworks: [RayCluster]}
---
apiVersion: stallgate.dev/v1alpha1
kind: Queue
metadata: {name: default, namespace: tuning}
spec:
  quota: {cpu: 4}
---
apiVersion: ray.io/v1
kind: RayJob
metadata: {name: tune, namespace: tuning}
spec:
  entrypoint: python -c "import ray; ray.init(); print(ray.cluster_resources())"
  # Without this, the cluster goes on running, and stays charged, after the job has ended.
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    headGroupSpec:
      template:
        spec:
          containers:
          - name: ray-head
            image: rayproject/ray:2.46.0
            resources:
              requests: {cpu: 1}
    workerGroupSpecs:
    - groupName: small
      replicas: 2
      template:
        spec:
          containers:
          - name: ray-worker
            image: rayproject/ray:2.46.0
            resources:
              requests: {cpu: 1}
