apiVersion: v2
name: endpoints
description: Puts servers outside the cluster behind ordinary Services
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.31.0-0"
annotations:
  artifacthub.io/license: Apache-2.0
