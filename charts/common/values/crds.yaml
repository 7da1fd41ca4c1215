crds:
  properties:
    enabled:
      description: |-
        If true, the chart installs and upgrades the CRDs, and an uninstall leaves them in place. Set it to false if
        you apply crds/ yourself.
      type: boolean
      default: true
