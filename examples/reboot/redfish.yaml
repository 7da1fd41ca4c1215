# Repairs bare-metal nodes through their BMCs. An unhealthy node is rebooted. If that does not help, its machine is
# powered off for a technician, and its stateful pods move. The script has run against the Redfish emulator of
# sushy-tools, and NOT against a real BMC.
#
# The chart needs: --set disruption.allowRepair=true,disruption.providers.job.enabled=true
# The Job needs the BMCs' logins, and the CA of their certificates:
#   kubectl --namespace nodekeep create secret generic redfish-login --from-file=netrc --from-file=ca.crt
apiVersion: v1
kind: ConfigMap
metadata:
  name: redfish-systems
  namespace: nodekeep
data:
  # Each key is a node's name, and its value is the URL of that machine's ComputerSystem. A URL is not taken from the
  # Node, because a kubelet can edit its own Node.
  metal-1: https://metal-1.bmc.example.com/redfish/v1/Systems/1
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: redfish
  namespace: nodekeep
spec:
  # This is only a template. The controller creates the Jobs, and the schedule never fires.
  suspend: true
  schedule: "@yearly"
  jobTemplate:
    spec:
      # A BMC does not know the boot ID, so a retry could reboot the machine twice.
      backoffLimit: 0
      activeDeadlineSeconds: 600
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            fsGroup: 1000
            seccompProfile: {type: RuntimeDefault}
          volumes:
            - {name: systems, configMap: {name: redfish-systems}}
            - {name: login, secret: {secretName: redfish-login}}
          containers:
            - name: redfish
              image: quay.io/curl/curl:8.16.0
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              workingDir: /redfish
              volumeMounts:
                - {name: systems, mountPath: /redfish/systems}
                - {name: login, mountPath: /redfish/login}
              command: [sh, -c]
              args:
                - |
                  set -eu
                  fail() { echo "$1" >&2; exit 1; }
                  [ -f "systems/$NODEKEEP_NODE" ] || fail "Add node $NODEKEEP_NODE to the ConfigMap redfish-systems."
                  system="$(cat "systems/$NODEKEEP_NODE")"
                  system="${system%/}"

                  # A redirect would otherwise pass for a success.
                  bmc() { curl --fail --location --max-redirs 0 --silent --show-error --max-time 30 --netrc-file login/netrc --cacert login/ca.crt "$@"; }
                  reset() { bmc --json "{\"ResetType\": \"$1\"}" "$system/Actions/ComputerSystem.Reset"; }
                  is_off() { bmc "$system" | grep -Eq '"PowerState" *: *"Off"'; }

                  case "$NODEKEEP_ACTION" in
                    reboot)
                      if is_off; then
                        reset On
                      elif [ "${NODEKEEP_REPAIR:-}" = dead ]; then
                        reset ForceRestart
                      else
                        reset GracefulRestart
                      fi
                      ;;
                    replace | remove)
                      # The policy has confirmsPowerOff, so this must not succeed before the machine is off.
                      is_off || reset ForceOff
                      until is_off; do sleep 5; done
                      ;;
                    *) fail "This Job cannot do the action $NODEKEEP_ACTION." ;;
                  esac
---
apiVersion: nodekeep.dev/v1alpha1
kind: DisruptionPolicy
metadata:
  name: metal
spec:
  nodeSelector:
    matchLabels: {pool: metal}
  mode: Observe
  due:
    unhealthy:
      conditions:
        - {type: Ready, statuses: ["False", Unknown], for: 10m}
      action: RebootThenReplace
  pace:
    budgets: [{nodes: 1}]
  provider:
    type: Job
    job: {cronJobName: redfish, confirmsPowerOff: true}
    # No new machine comes until the technician has been.
    awaitReplacement: false
    reboot: {cronJobName: redfish}
