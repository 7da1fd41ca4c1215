# Reboots each node that asks for it, through a Job on the node itself. The node must run systemd.
# The script is tested against a stand-in for systemd, and has NOT rebooted a real machine.
#
# The chart needs: --set 'disruption.providers.reboot.namespaces={node-reboot}'. Create the namespace first.
# Whoever can create a pod or a Job in this namespace can become root on any node.
apiVersion: v1
kind: Namespace
metadata:
  name: node-reboot
  labels:
    # The Job needs hostPID, which the baseline level refuses.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: reboot-node
  namespace: node-reboot
spec:
  # This is only a template. The controller creates the Jobs, and the schedule never fires.
  suspend: true
  schedule: "@yearly"
  jobTemplate:
    spec:
      backoffLimit: 1
      template:
        spec:
          hostPID: true
          restartPolicy: Never
          automountServiceAccountToken: false
          containers:
            - name: reboot
              image: docker.io/library/busybox:1.37.0
              securityContext:
                runAsUser: 0
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL], add: [KILL]}
                # The runtime's default AppArmor profile forbids signals to the host's processes.
                appArmorProfile: {type: Unconfined}
              command: [sh, -c]
              args:
                - |
                  set -eu
                  read -r boot_id < /proc/sys/kernel/random/boot_id
                  if [ "$boot_id" != "$NODEKEEP_BOOT_ID" ]; then
                    echo "The node has rebooted already."
                    exit 0
                  fi
                  read -r init < /proc/1/comm
                  if [ "$init" != systemd ]; then
                    echo "Process 1 is $init and not systemd: set hostPID, or reboot this node in another way." >&2
                    exit 1
                  fi
                  # Signal 39 asks systemd for a clean reboot. Its name, SIGRTMIN+5, has another number under musl.
                  kill -39 1
---
apiVersion: nodekeep.dev/v1alpha1
kind: DisruptionPolicy
metadata:
  name: reboot-workers
spec:
  nodeSelector:
    matchLabels: {pool: workers}
  mode: Observe
  due:
    # node-problem-detector.yaml, beside this file, sets this condition.
    reboot: {condition: RebootRequired}
  pace:
    budgets: [{nodes: 1}]
    windows: [{schedule: "0 2 * * *", duration: 3h}]
  provider:
    reboot: {cronJobName: reboot-node, namespace: node-reboot, onNode: true}
