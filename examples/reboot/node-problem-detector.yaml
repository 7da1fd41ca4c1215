# Sets the condition RebootRequired on each node that has the file /var/run/reboot-required, which Debian and Ubuntu
# create after an update. If you run node-problem-detector already, give it only the ConfigMap, the two mounts and
# the flag --config.custom-plugin-monitor.
apiVersion: v1
kind: ConfigMap
metadata:
  name: reboot-required
  namespace: kube-system
data:
  check.sh: |
    #!/bin/sh
    # The exit status 1 reports the problem, and 0 clears it.
    if [ -e "$1" ]; then
      echo "The node has the file /var/run/reboot-required."
      exit 1
    fi
    echo "The node needs no reboot."
  # Without skip_initial_status, the condition would be False for a moment at every start.
  monitor.json: |
    {
      "plugin": "custom",
      "source": "reboot-required",
      "pluginConfig": {"invoke_interval": "1m", "timeout": "10s", "skip_initial_status": true},
      "conditions": [{"type": "RebootRequired", "reason": "NoRebootRequired", "message": "The node needs no reboot."}],
      "rules": [{
        "type": "permanent",
        "condition": "RebootRequired",
        "reason": "RebootRequired",
        "path": "/plugin/check.sh",
        "args": ["/host/run/reboot-required"]
      }]
    }
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: reboot-required
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: reboot-required
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:node-problem-detector"}
subjects:
  - {kind: ServiceAccount, name: reboot-required, namespace: kube-system}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: reboot-required
  namespace: kube-system
spec:
  selector:
    matchLabels: {app: reboot-required}
  template:
    metadata:
      labels: {app: reboot-required}
    spec:
      serviceAccountName: reboot-required
      nodeSelector: {kubernetes.io/os: linux}
      tolerations: [{operator: Exists}]
      # A user other than root cannot open the container runtime's socket, which is in /run too.
      securityContext: {runAsNonRoot: true, runAsUser: 65534}
      volumes:
        - {name: plugin, configMap: {name: reboot-required, defaultMode: 0555}}
        - {name: run, hostPath: {path: /run, type: Directory}}
      containers:
        - name: node-problem-detector
          image: registry.k8s.io/node-problem-detector/node-problem-detector:v0.8.21
          command: [/node-problem-detector, --config.custom-plugin-monitor=/plugin/monitor.json, --port=0, --prometheus-port=0]
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 10m, memory: 32Mi}
          volumeMounts:
            - {name: plugin, mountPath: /plugin}
            - {name: run, mountPath: /host/run, readOnly: true}
