# The often-quoted rule: close a node when full.avg60 of CPU or memory has been above zero for a minute.
# It closes a node for minutes after a blip of seconds, and its CPU arm never fires, because the kernel reports no
# CPU `full` for a whole node. Prefer pressure.yaml; `stallgate replay FILE --policy ...` compares the two.
apiVersion: stallgate.dev/v1alpha1
kind: PressurePolicy
metadata:
  name: often-quoted
spec:
  mode: Enforce
  gate:
    full: {cpu: 0, memory: 0}
    window: avg60
    grace: 60s
    clearAfter: 0s
    ignoreSelfInflicted: false
