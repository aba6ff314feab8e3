apiVersion: v2
name: stallgate
description: Decides whether Kubernetes work may start, and where it may not go
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.34.0-0"
