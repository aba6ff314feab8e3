# Optional: gives kube-scheduler stallgate's graded pressure score. Taints steer pods without it.
# Pass this file to kube-scheduler with --config. Any extender turns off the scheduler's opportunistic batching.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection:
  kubeconfig: /etc/kubernetes/scheduler.conf
extenders:
# A scheduler on the host's network, as kubeadm's is, cannot resolve this name: write the Service's cluster IP instead.
- urlPrefix: https://stallgate.stallgate-system.svc/extender
  filterVerb: filter
  prioritizeVerb: prioritize
  # Weight 1 counts as much as one built-in plugin. At 2, pressure outweighs a moderate difference in requests.
  weight: 2
  # Send only node names. With whole nodes, the scheduler's own scoring sees every node as empty.
  nodeCacheCapable: true
  # Scheduling goes on while stallgate is down, or its own pods could never start.
  ignorable: true
  httpTimeout: 1s
  enableHTTPS: true
  tlsConfig:
    serverName: stallgate.stallgate-system.svc
    # Without a CA the scheduler verifies nothing. certs/README.md says how to get this file.
    caFile: /etc/kubernetes/pki/stallgate-ca.crt
