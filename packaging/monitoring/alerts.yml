# Prometheus's alert rules for the /metrics of `rollcall serve`. They take its job to be called
# `rollcall`.
groups:
  - name: rollcall
    rules:
      - alert: RollcallNodeDown
        expr: max by (node) (rollcall_cluster_node_state{state=~"down|late"}) == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.node }} does not answer"

      - alert: RollcallNodeSuspect
        expr: max by (node, kind) (rollcall_cluster_node_finding{suspect="true", kind!~"down|late"}) == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.node }} is a suspect: {{ $labels.kind }}"
          description: "`rollcall doctor` has the evidence and a next step."

      - alert: RollcallStrayLoad
        expr: max by (node) (rollcall_cluster_node_finding{kind="stray_load"}) == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Something runs on {{ $labels.node }}, which Slurm takes for idle"

      - alert: RollcallIdleAllocation
        expr: max by (node) (rollcall_cluster_node_finding{kind="idle_allocation"}) == 1
        for: 30m
        labels:
          severity: info
        annotations:
          summary: "A job on {{ $labels.node }} holds cores or cards that it does not use"

      - alert: RollcallSlurmSilent
        expr: rollcall_service_slurm_ok == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Slurm does not answer the service, so its states and drains are old"

      - alert: RollcallHostListBroken
        expr: rollcall_service_hosts_ok == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The service cannot read its host list, and keeps the old one"

      - alert: RollcallServiceDown
        expr: up{job="rollcall"} == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "The service does not answer, so no other alert of Rollcall's can fire"
