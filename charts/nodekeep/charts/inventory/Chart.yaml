apiVersion: v2
name: inventory
description: Reports the free resources of each node, and finds dead nodes and pods
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.31.0-0"
annotations:
  artifacthub.io/license: Apache-2.0
