# The workers start first, and the room of the launcher is held until the operator makes it. Needs the MPI operator.
apiVersion: v1
kind: Namespace
metadata:
  name: physics
  labels: {stallgate.dev/enabled: "true"}
---
apiVersion: stallgate.dev/v1alpha1
kind: WorkloadPolicy
metadata: {name: physics}
spec:
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: physics}}
  gang: {frameworks: [MPIJob]}
---
apiVersion: stallgate.dev/v1alpha1
kind: Queue
metadata: {name: default, namespace: physics}
spec:
  quota: {cpu: 3}
---
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata: {name: solve, namespace: physics}
spec:
  launcherCreationPolicy: WaitForWorkersReady
  # Without this, the workers go on running, and stay charged, after the launcher has ended.
  runPolicy: {cleanPodPolicy: Running}
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      restartPolicy: OnFailure
      template:
        spec:
          containers:
          - name: main
            image: busybox
            command: [sleep, "60"]
            resources:
              requests: {cpu: 500m}
    Worker:
      replicas: 2
      restartPolicy: OnFailure
      template:
        spec:
          containers:
          - name: main
            image: busybox
            command: [sleep, infinity]
            resources:
              requests: {cpu: 1}
