# A Prometheus rule file. Each rule drops the labels of the pod, so that a change of leader does not restart an alert.
groups:
  - name: belay
    rules:
      - alert: BelayDown
        expr: absent(belay_leader{shard=""} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of Belay is the leader, or none is scraped.
          description: Nothing is planned or applied. Check the controller's pods and their log.
      - alert: BelayShardDown
        expr: max by (shard) (belay_leader{shard!=""}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of the shard {{ $labels.shard }} is the leader.
          description: Its objects are neither planned nor applied. Check its pods and their log.
      - alert: BelayRecoveryStuck
        expr: max by (exported_namespace, name) (belay_object_needs_recovery) > 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: A crashed run of {{ $labels.exported_namespace }}/{{ $labels.name }} is not recovered.
          description: Its state may lack changes, and nothing else runs. The Ready condition has the cause.
      - alert: BelayUncertainChanges
        expr: max by (exported_namespace, name) (belay_object_uncertain_changes) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.exported_namespace }}/{{ $labels.name }} may have made changes that are not in its state."
          description: Look up each entry of status.uncertain, and then acknowledge its run.
      - alert: BelayObjectNotReady
        # A retry turns Ready to Unknown while it applies, which must not restart the wait.
        expr: |
          max by (exported_namespace, name) (
            last_over_time(belay_object_status{ready="False", suspended="false", reason!="DriftDetected"}[20m])
          )
          and on (exported_namespace, name)
          belay_object_status{ready!="True", suspended="false", reason!~"DriftDetected|TerraformPlannedWithChanges"}
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.exported_namespace }}/{{ $labels.name }} has been failing for 30 minutes."
          description: The Ready condition has the cause and how to fix it.
      - alert: BelayDrift
        expr: max by (exported_namespace, name) (belay_object_drifted) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.exported_namespace }}/{{ $labels.name }} has drift that is not corrected."
          description: Approve its plan, or change the code to match the infrastructure.
      - alert: BelayLockOld
        expr: max by (exported_namespace, name, holder) (belay_object_lock_age_seconds) > 2 * 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The state of {{ $labels.exported_namespace }}/{{ $labels.name }} has been locked for over 2 hours.
          description: If the holder is belay, read the run's log. Otherwise the StateLocked condition names the holder.
      - alert: BelayApprovalOverdue
        expr: max by (exported_namespace, name) (belay_object_approval_wait_seconds) > 24 * 3600
        labels: {severity: info}
        annotations:
          summary: A plan of {{ $labels.exported_namespace }}/{{ $labels.name }} has awaited approval for over a day.
          description: The Ready condition has its id.
      - alert: BelayQueueBacklog
        expr: max(belay_queued_runs) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Belay's queue has not been empty for an hour.
          description: Raise concurrency, lengthen the objects' intervals, or look for runs that hang.
      - alert: BelayNotificationsLost
        expr: sum(increase(belay_notifications_lost_total[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Events did not reach notification-controller.
          description: Flux's alerts and commit statuses may be stale. Check eventsAddress, and Flux's NetworkPolicies.
