apiVersion: v2
name: nodekeep
description: Controllers that look after the machines of a Kubernetes cluster
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.31.0-0"
annotations:
  artifacthub.io/license: Apache-2.0
dependencies:
  - name: inventory
    version: 0.1.0
    condition: inventory.enabled
  - name: disruption
    version: 0.1.0
    condition: disruption.enabled
  - name: endpoints
    version: 0.1.0
    condition: endpoints.enabled
  - name: simulator
    version: 0.1.0
    condition: simulator.enabled
