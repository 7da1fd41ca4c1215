apiVersion: v2
name: simulator
description: Runs simulated nodes and pods, for test clusters
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.31.0-0"
annotations:
  artifacthub.io/license: Apache-2.0
