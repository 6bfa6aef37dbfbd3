rule_files: [../../../../deploy/prometheus/motord.rules.yml]
tests:
  - input_series:
      - {series: 'motord_fault_active{motor="pump",fault="bearing",level="alarm"}', values: 1x5}
      - {series: 'motord_fault_shelved{motor="pump",fault="bearing"}', values: 0x5}
      - {series: 'motord_fault_active{motor="fan",fault="bearing",level="alarm"}', values: 1x5}
      - {series: 'motord_fault_shelved{motor="fan",fault="bearing"}', values: 1x5}
      - {series: 'motord_monitor{motor="pump",state="failure"}', values: 0x5}
      - {series: 'motord_monitor{motor="fan",state="failure"}', values: 1x5}
    alert_rule_test:
      - eval_time: 0m
        alertname: MotorAlarm
        exp_alerts:
          - exp_labels: {motor: pump, fault: bearing, level: alarm, severity: critical}
            exp_annotations: {summary: "pump: bearing alarm"}
      - eval_time: 3m
        alertname: MotorUnwatched
        exp_alerts:
          - exp_labels: {motor: fan, severity: critical}
            exp_annotations:
              summary: "fan is not monitored: its signal or its verdicts stopped"
