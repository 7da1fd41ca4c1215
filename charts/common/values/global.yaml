global:
  description: These apply to every nodekeep chart of the release.
  # A parent chart's globals arrive here too. With no parent, _checks.tpl refuses other keys.
  additionalProperties: true
  properties:
    imageRegistry:
      description: Where you pushed the images, such as registry.example.com/nodekeep. Unset, they must be on the nodes.
      type: string
      pattern: ^([A-Za-z0-9\[][\w.\[\]:-]*(/[a-z0-9][a-z0-9._-]*)*/?)?$
      default: ""
    imageTag:
      description: The tag of every image. By default the chart's appVersion.
      type: string
      pattern: ^(\w[\w.-]{0,127})?$
      default: ""
    imagePullSecrets:
      description: "Secrets for pulling them, as [registry] or [{name: registry}]."
      type: array
      items: {anyOf: [{type: string}, {kubernetes: LocalObjectReference}]}
      default: []
