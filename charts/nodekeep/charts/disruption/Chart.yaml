apiVersion: v2
name: disruption
description: Drains and removes the nodes that have expired, drifted or become empty
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.31.0-0"
annotations:
  artifacthub.io/license: Apache-2.0
