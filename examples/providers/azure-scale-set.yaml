# Rotates the nodes of an Azure scale set with Uniform orchestration. Checked against the Azure CLI's documentation, NOT
# run against a cloud.
#
# Do not use it on AKS. AKS does not support changing its scale sets directly, and node resource group lockdown denies it.
#
# Identity: Microsoft Entra Workload ID, with a federated credential on the managed identity annotated below for
# system:serviceaccount:nodekeep:azure-scale-set. Permissions: read, write and delete/action under
# Microsoft.Compute/virtualMachineScaleSets. Azure may also ask for rights to what the scale set refers to, such as
# join/action on its subnet and load balancer pools.
#
# Turn off overprovisioning, whose spare machines could join as nodes, and let nothing else resize the scale set.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: azure-scale-set
  namespace: nodekeep
  annotations:
    azure.workload.identity/client-id: 00000000-0000-0000-0000-000000000000
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: azure-scale-set
  namespace: nodekeep
spec:
  # Only a template: the controller makes the Jobs, and the schedule never fires.
  suspend: true
  schedule: "@yearly"
  jobTemplate:
    spec:
      # No retries: a second `add` would add a second machine.
      backoffLimit: 0
      # Under the policy's provider.timeout, 30m by default.
      activeDeadlineSeconds: 1500
      template:
        metadata:
          labels:
            azure.workload.identity/use: "true"
        spec:
          serviceAccountName: azure-scale-set
          restartPolicy: Never
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            runAsGroup: 1000
            fsGroup: 1000
            seccompProfile: {type: RuntimeDefault}
          volumes:
            - {name: home, emptyDir: {}}
          containers:
            - name: cli
              image: mcr.microsoft.com/azure-cli:2.91.0
              securityContext:
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
              resources:
                requests: {cpu: 100m, memory: 256Mi}
              volumeMounts:
                - {name: home, mountPath: /home/cli}
              env:
                - {name: HOME, value: /home/cli}
                - {name: AZURE_CORE_COLLECT_TELEMETRY, value: "false"}
              command: [bash, -c]
              args:
                - |
                  set -euo pipefail
                  fail() { echo "$1" >&2; exit 1; }

                  form='^azure:///subscriptions/([0-9a-f-]+)/resourceGroups/([^/]+)'
                  form+='/providers/Microsoft\.Compute/virtualMachineScaleSets/([^/]+)/virtualMachines/([0-9]+)$'
                  [[ "$NODEKEEP_PROVIDER_ID" =~ $form ]] || fail "not in a Uniform scale set: $NODEKEEP_PROVIDER_ID"
                  scale_set=(--subscription "${BASH_REMATCH[1]}" --resource-group "${BASH_REMATCH[2]}"
                    --name "${BASH_REMATCH[3]}")
                  instance="${BASH_REMATCH[4]}"

                  # The workload identity webhook sets these three variables.
                  token="$(cat "$AZURE_FEDERATED_TOKEN_FILE")"
                  az login --service-principal --username "$AZURE_CLIENT_ID" --tenant "$AZURE_TENANT_ID" \
                    --federated-token "$token" --output none

                  size="$(az vmss show "${scale_set[@]}" --query sku.capacity --output tsv)"
                  [[ "$size" =~ ^[0-9]+$ ]] || fail "the scale set has no capacity to read: $size"
                  # Returns once the machine is deleted, which also lowers the capacity by one.
                  delete() { az vmss delete-instances "${scale_set[@]}" --instance-ids "$instance"; }
                  scale() { az vmss scale "${scale_set[@]}" --new-capacity "$1" --output none; }

                  case "$NODEKEEP_ACTION" in
                    replace) delete; scale "$size" ;;
                    remove) delete ;;
                    add) scale "$((size + 1))" ;;
                    *) fail "unknown action: $NODEKEEP_ACTION" ;;
                  esac
---
apiVersion: nodekeep.dev/v1alpha1
kind: DisruptionPolicy
metadata:
  name: azure-workers
spec:
  nodeSelector:
    matchLabels: {pool: azure-workers}
  mode: Observe
  due:
    expireAfter: 21d
  pace:
    # Keep this at 1. The Job reads the capacity and then sets it, so two at once could lose a change, or shrink the
    # scale set by a machine that was never drained.
    budgets: [{nodes: 1}]
  provider:
    type: Job
    job: {cronJobName: azure-scale-set, surge: true}
