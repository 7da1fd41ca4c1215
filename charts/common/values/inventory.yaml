resources:
  description: |-
    The request covers 1,000 nodes and 30,000 pods (docs/performance.md).
    The limit covers 5,000 and 150,000, with room for fit questions.
  default:
    limits: {memory: 256Mi}
