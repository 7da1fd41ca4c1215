allowEnforce:
  description: |-
    Grants the rights that mode Enforce needs: to mark and delete nodes, and to evict and delete pods.
    It also adds the hook that lifts our marks before an uninstall. With false, policies can only observe.
  type: boolean
  default: true
