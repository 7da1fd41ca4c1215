{{- if and .Values.allowReplaceFirst .Values.allowEnforce }}
{{- $name := print (include "nodekeep.clusterName" .) "-replace-first" }}
{{- /* The right to patch pods would also allow changing their images. This leaves only what drain.replaceFirst does. */}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "nodekeep.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: [UPDATE]
  matchConditions:
    - name: is-the-controller
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ include "nodekeep.name" . }}'
  variables:
    - name: before
      expression: oldObject.metadata.?annotations.orValue({})
    - name: after
      expression: object.metadata.?annotations.orValue({})
    - name: oldOwners
      expression: oldObject.metadata.?ownerReferences.orValue([])
    - name: newOwners
      expression: object.metadata.?ownerReferences.orValue([])
  validations:
    - message: nodekeep may not change a pod's spec, labels or finalizers
      expression: >-
        object.spec == oldObject.spec
        && object.metadata.?labels.orValue({}) == oldObject.metadata.?labels.orValue({})
        && object.metadata.?finalizers.orValue([]) == oldObject.metadata.?finalizers.orValue([])
    - message: nodekeep may change no annotation of a pod but nodekeep.dev/detached-from
      expression: >-
        variables.after.all(key, key == 'nodekeep.dev/detached-from' || (key in variables.before && variables.before[key] == variables.after[key]))
        && variables.before.all(key, key == 'nodekeep.dev/detached-from' || key in variables.after)
    - message: nodekeep may only move a pod's controller reference between a ReplicaSet and a Deployment
      expression: >-
        [variables.oldOwners, variables.newOwners].all(owners, owners.exists(owner,
          owner.?controller.orValue(false) && owner.apiVersion == 'apps/v1' && owner.kind in ['ReplicaSet', 'Deployment']))
        && variables.oldOwners.filter(owner, !owner.?controller.orValue(false)) == variables.newOwners.filter(owner, !owner.?controller.orValue(false))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- include "nodekeep.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
