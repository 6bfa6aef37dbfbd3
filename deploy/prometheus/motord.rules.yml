# Alert rules for motord. They expect its scrape job to be named "motord", as in prometheus.yml.
# motord has applied its own on-delays to faults, so those alerts have no "for".
groups:
  - name: motord-motors
    rules:
      - alert: MotorAlarm
        expr: motord_fault_active{level="alarm"} unless ignoring(level) motord_fault_shelved == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.motor }}: {{ $labels.fault }} alarm"
      - alert: MotorWarning
        expr: motord_fault_active{level="warning"} unless ignoring(level) motord_fault_shelved == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.motor }}: {{ $labels.fault }} warning"
      - alert: MotorNearingLimit
        expr: motord_time_to_limit_seconds{bound="low"} < 7 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.motor }}: {{ $labels.indicator }} may reach its alarm limit
            within {{ $value | humanizeDuration }} of running

  - name: motord-monitor
    rules:
      - alert: MotordDown
        expr: up{job="motord"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "motord on {{ $labels.instance }} does not answer"
      - alert: MotorUnwatched
        expr: >-
          sum without (state) (motord_monitor{state="failure"}) == 1 or motord_verdict_stale == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.motor }} is not monitored: its signal or its verdicts stopped"
      - alert: MotorMonitorDegraded
        expr: motord_monitor{state=~"off_spec|maintenance_required"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.motor }}: the monitor is {{ $labels.state }}"
      - alert: MotordSourceDown
        expr: motord_source_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Source {{ $labels.source }} delivers no samples"
      - alert: MotordLosingSamples
        expr: increase(motord_source_gaps_total[15m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "Source {{ $labels.source }} keeps losing samples"
      - alert: MotordBacklog
        expr: motord_outbox_verdicts > 0 and motord_broker_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} verdicts are waiting for the broker"
      - alert: MotordDroppingVerdicts
        expr: increase(motord_dropped_verdicts_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "The outbox has lost verdicts: it is full, or was damaged"
      - alert: MotordStorageFailing
        expr: motord_storage_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "motord cannot save its state"
      - alert: MotordOverloaded
        expr: >-
          histogram_quantile(0.99, rate(motord_verdict_latency_seconds_bucket[5m])) > 0.5
          or motord_shedding == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "motord is CPU-limited: verdicts are late, or the slow analysis is paused"
