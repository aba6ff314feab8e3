# The Workflow's own label sends its steps to the queue steps, which runs them one at a time. Needs Argo Workflows.
apiVersion: v1
kind: Namespace
metadata:
  name: pipelines
  labels: {stallgate.dev/enabled: "true"}
---
apiVersion: stallgate.dev/v1alpha1
kind: Queue
metadata: {name: steps, namespace: pipelines}
spec:
  quota: {cpu: 1}
---
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  name: nightly
  namespace: pipelines
  labels: {stallgate.dev/queue: steps}
spec:
  entrypoint: both
  templates:
  - name: both
    dag:
      tasks:
      - {name: extract, template: extract}
      - {name: index, template: index}
  - name: extract
    container:
      image: busybox
      command: [sleep, "60"]
      resources:
        requests: {cpu: 1}
  - name: index
    container:
      image: busybox
      command: [sleep, "60"]
      resources:
        requests: {cpu: 1}
