# A gate that lets no node start while a critical alert is firing, or while Prometheus cannot be asked.
#
# The chart needs: --set disruption.providers.job.enabled=true
# The policy needs: spec.pace.gate.cronJobName: no-firing-alerts
apiVersion: batch/v1
kind: CronJob
metadata:
  name: no-firing-alerts
  namespace: nodekeep
spec:
  # This is only a template. The controller creates the Jobs, and the schedule never fires.
  suspend: true
  schedule: "@yearly"
  jobTemplate:
    spec:
      backoffLimit: 0
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            fsGroup: 1000
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: query
              image: quay.io/curl/curl:8.16.0
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              env:
                - {name: PROMETHEUS_URL, value: "http://prometheus-operated.monitoring:9090"}
                - {name: QUERY, value: 'ALERTS{alertstate="firing", severity="critical"}'}
              command: [sh, -c]
              args:
                - |
                  set -eu
                  # An unhealthy node is likely to be the cause of an alert, which must not hold up its repair.
                  [ -z "${NODEKEEP_REPAIR:-}" ] || exit 0
                  reply="$(curl --fail --silent --show-error --max-time 30 --data-urlencode "query=$QUERY" "$PROMETHEUS_URL/api/v1/query")"
                  case "$reply" in
                    *'"result":[]'*) echo "No alert is firing." ;;
                    *) echo "These alerts are firing: $reply" >&2; exit 1 ;;
                  esac
