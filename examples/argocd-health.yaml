# Argo CD's health checks for nodekeep's resources. Merge them into its settings, which this would otherwise replace:
#   kubectl --namespace argocd patch configmap argocd-cm --patch-file examples/argocd-health.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: argocd-cm
data:
  resource.customizations.health.nodekeep.dev_DisruptionPolicy: &health |
    local conditions = {}
    for _, condition in ipairs(obj.status and obj.status.conditions or {}) do
      conditions[condition.type] = condition
    end
    local ready, annotations = conditions.Ready, obj.metadata.annotations or {}
    if ready == nil or obj.status.observedGeneration ~= obj.metadata.generation then
      return {status = "Progressing", message = "Waiting for the controller"}
    end
    local status = "Progressing"
    -- The same sync may be about to make the Service.
    if conditions.Stalled ~= nil or (obj.status.phase == "Failed" and ready.reason ~= "ServiceNotFound") then
      status = "Degraded"
    elseif obj.kind == "DisruptionPolicy" and (annotations["nodekeep.dev/paused"] or "false") ~= "false" then
      status = "Suspended"
    elseif ready.status == "True" then
      status = "Healthy"
    end
    return {status = status, message = ready.message}
  resource.customizations.health.nodekeep.dev_NodeBaseline: *health
  resource.customizations.health.nodekeep.dev_SimulatedNodeGroup: *health
  resource.customizations.health.nodekeep.dev_ThirdPartyService: *health
