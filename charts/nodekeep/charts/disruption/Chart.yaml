apiVersion: v2
name: disruption
description: Retires the nodes that have expired, drifted or emptied
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.31.0-0"
annotations:
  artifacthub.io/license: Apache-2.0
