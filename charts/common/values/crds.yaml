crds:
  properties:
    enabled:
      description: Install and upgrade the CRDs with the chart. They survive an uninstall. Turn off if you apply crds/.
      type: boolean
      default: true
