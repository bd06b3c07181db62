# For `promtool test rules`. Each series has a sample a minute.
rule_files: [alerts.yml]
tests:
  - name: a node that stays away alerts once, and a reboot or a drain does not
    interval: 1m
    input_series:
      - { series: 'rollcall_cluster_node_state{node="n1",state="late"}', values: "1 stale" }
      - { series: 'rollcall_cluster_node_state{node="n1",state="down"}', values: "_ 1x20" }
      - { series: 'rollcall_cluster_node_finding{node="n1",kind="down",suspect="true"}', values: "_ 1x20" }
      - { series: 'rollcall_cluster_node_state{node="n2",state="down"}', values: "_ _ 1x2 stale" }
      - { series: 'rollcall_cluster_node_state{node="n3",state="drained"}', values: "1x20" }
    alert_rule_test:
      - { eval_time: 4m, alertname: RollcallNodeDown }
      - eval_time: 5m
        alertname: RollcallNodeDown
        exp_alerts: &n1_is_down
          - exp_labels: { node: n1, severity: critical }
            exp_annotations: { summary: n1 does not answer }
      - { eval_time: 8m, alertname: RollcallNodeDown, exp_alerts: *n1_is_down }
      - { eval_time: 15m, alertname: RollcallNodeSuspect }

  - name: each finding alerts after its own time, and only a grave one makes a suspect
    interval: 1m
    input_series:
      - { series: 'rollcall_cluster_node_finding{node="n1",kind="slow",suspect="true"}', values: "1x40" }
      - { series: 'rollcall_cluster_node_finding{node="n2",kind="stray_load",suspect="false"}', values: "1x40" }
      - { series: 'rollcall_cluster_node_finding{node="n3",kind="idle_allocation",suspect="false"}', values: "1x40" }
    alert_rule_test:
      - { eval_time: 9m, alertname: RollcallNodeSuspect }
      - eval_time: 10m
        alertname: RollcallNodeSuspect
        exp_alerts:
          - exp_labels: { node: n1, kind: slow, severity: warning }
            exp_annotations:
              summary: "n1 is a suspect: slow"
              description: "`rollcall doctor` has the evidence and a next step."
      - { eval_time: 14m, alertname: RollcallStrayLoad }
      - eval_time: 15m
        alertname: RollcallStrayLoad
        exp_alerts:
          - exp_labels: { node: n2, severity: warning }
            exp_annotations: { summary: "Something runs on n2, which Slurm takes for idle" }
      - { eval_time: 29m, alertname: RollcallIdleAllocation }
      - eval_time: 30m
        alertname: RollcallIdleAllocation
        exp_alerts:
          - exp_labels: { node: n3, severity: info }
            exp_annotations: { summary: A job on n3 holds cores or cards that it does not use }

  - name: the service's own troubles alert while they last
    interval: 1m
    input_series:
      - { series: rollcall_service_slurm_ok, values: "0x6 1x5" }
      - { series: rollcall_service_hosts_ok, values: "0x6 1x5" }
      - { series: 'up{job="rollcall"}', values: "0x6 1x5" }
    alert_rule_test:
      - eval_time: 5m
        alertname: RollcallSlurmSilent
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "Slurm does not answer the service, so its states and drains are old" }
      - eval_time: 5m
        alertname: RollcallHostListBroken
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "The service cannot read its host list, and keeps the old one" }
      - eval_time: 5m
        alertname: RollcallServiceDown
        exp_alerts:
          - exp_labels: { job: rollcall, severity: critical }
            exp_annotations: { summary: "The service does not answer, so no other alert of Rollcall's can fire" }
      - { eval_time: 8m, alertname: RollcallSlurmSilent }
      - { eval_time: 8m, alertname: RollcallHostListBroken }
      - { eval_time: 8m, alertname: RollcallServiceDown }
