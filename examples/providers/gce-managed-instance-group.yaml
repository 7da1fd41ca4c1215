# Rotates the nodes of a GCE managed instance group, zonal or regional. Checked against gcloud's documentation, NOT run
# against a cloud.
#
# Identity: Workload Identity Federation for GKE, with the IAM service account annotated below granting
# roles/iam.workloadIdentityUser to this ServiceAccount. Permissions: compute.instances.get,
# compute.instanceGroupManagers.get and compute.instanceGroupManagers.update.
#
# Turn off the group's own autoscaler and, in a regional group, instance redistribution: both end machines without a
# drain. A machine from `add` has a per-instance configuration, so the limits of stateful groups apply.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gce-managed-instance-group
  namespace: nodekeep
  annotations:
    iam.gke.io/gcp-service-account: nodekeep@my-project.iam.gserviceaccount.com
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: gce-managed-instance-group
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
        spec:
          serviceAccountName: gce-managed-instance-group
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
              image: gcr.io/google.com/cloudsdktool/google-cloud-cli:588.0.0-alpine
              securityContext:
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
              resources:
                requests: {cpu: 100m, memory: 256Mi}
              volumeMounts:
                - {name: home, mountPath: /home/cli}
              env:
                - {name: HOME, value: /home/cli}
                - {name: CLOUDSDK_CORE_DISABLE_PROMPTS, value: "1"}
              command: [bash, -c]
              args:
                - |
                  set -euo pipefail
                  fail() { echo "$1" >&2; exit 1; }

                  form='^gce://([a-z][a-z0-9.:-]*)/([a-z][a-z0-9-]*)/([a-z][a-z0-9-]*)$'
                  [[ "$NODEKEEP_PROVIDER_ID" =~ $form ]] || fail "not a GCE instance: $NODEKEEP_PROVIDER_ID"
                  project="${BASH_REMATCH[1]}" zone="${BASH_REMATCH[2]}" instance="${BASH_REMATCH[3]}"

                  creator="$(gcloud compute instances describe "$instance" --project "$project" --zone "$zone" \
                    --format 'value(metadata.items.created-by)')"
                  form='/(zone|region)s/([a-z0-9-]+)/instanceGroupManagers/([a-z][a-z0-9-]*)$'
                  [[ "$creator" =~ $form ]] || fail "$instance is in no managed instance group"
                  group=("${BASH_REMATCH[3]}" --project "$project" "--${BASH_REMATCH[1]}" "${BASH_REMATCH[2]}")
                  managed() { gcloud compute instance-groups managed "$1" "${group[@]}" "${@:2}"; }

                  end_instance() {
                    # gcloud exits with 0 even when a regional group has no such member.
                    status="$(managed "$1" --instances "$instance" --format 'value(status)')"
                    [[ "$status" == SUCCESS ]] || fail "$1 of $instance: $status"
                    # So far the work is only scheduled. The group is stable again once it is done.
                    managed wait-until --stable --timeout 1200
                  }

                  case "$NODEKEEP_ACTION" in
                    # The replacement keeps the old machine's name.
                    replace) end_instance recreate-instances ;;
                    remove) end_instance delete-instances ;;
                    add)
                      # Unlike resize, this cannot overwrite another change of the size.
                      # In a regional group the new machine may be in another zone than the old one.
                      prefix="${instance%-*}"
                      printf -v name '%.54s-%04x%04x' "$prefix" "$RANDOM" "$RANDOM"
                      managed create-instance --instance "$name"
                      ;;
                    *) fail "unknown action: $NODEKEEP_ACTION" ;;
                  esac
---
apiVersion: nodekeep.dev/v1alpha1
kind: DisruptionPolicy
metadata:
  name: gce-workers
spec:
  nodeSelector:
    matchLabels: {pool: gce-workers}
  mode: Observe
  due:
    expireAfter: 21d
  pace:
    # A Job waits for the whole group to be stable, so Jobs that overlap would wait for each other.
    budgets: [{nodes: 1}]
  provider:
    type: Job
    job: {cronJobName: gce-managed-instance-group, surge: true}
