# Prometheus rules. For the Prometheus Operator, put `groups` under the `spec` of a PrometheusRule.
# Scrape each pod, not the Service's address: node, queue and pool gauges come only from the leader.
# A scrape job that sets its own `namespace` label needs `honor_labels: true`, or it renames the queue's.
groups:
- name: stallgate
  rules:
  - alert: StallgateNoLeader
    expr: max(stallgate_leader) == 0 or absent(stallgate_leader)
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: No stallgate replica leads, so no waiting pod is released and no taint is lifted.
      description: Run `stallgate doctor`. If no replica runs at all, enabled namespaces also take no new pods.

  - alert: StallgateNodesStalled
    expr: max(stallgate_nodes{state="Stalled"}) > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "Nodes are stalled: {{ $value }}."
      description: "`stallgate nodes` names them, and `stallgate why node/NAME` the pods behind the pressure."

  - alert: StallgateNodesUnknown
    expr: max(stallgate_nodes{state="Unknown"}) - (max(stallgate_nodes_not_linux) or vector(0)) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "Nodes give no pressure reading, and stay open whatever their state: {{ $value }}."
      description: "`stallgate nodes` gives the reason for each."

  # A long backlog is normal. Stuck is a head that waits while nothing runs that could make room for it.
  # A spent budget has an alert of its own.
  - alert: StallgateQueueStuck
    expr: >-
      max by (namespace, queue) (stallgate_queue_head_wait_seconds) > 900
      and max by (namespace, queue) (stallgate_queue_running_pods) == 0
      unless on (namespace, queue) stallgate_queue_head_reason{reason="BudgetSpent"}
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: Queue {{ $labels.namespace }}/{{ $labels.queue }} runs nothing, and its head has waited {{ $value | humanizeDuration }}.
      description: "`stallgate queues -n {{ $labels.namespace }}` says why."

  - alert: StallgateQueueSlow
    expr: >-
      max by (namespace, queue) (stallgate_queue_head_wait_seconds) > 6 * 3600
      and max by (namespace, queue) (stallgate_queue_running_pods) > 0
    for: 5m
    labels: {severity: info}
    annotations:
      summary: The head of queue {{ $labels.namespace }}/{{ $labels.queue }} has waited {{ $value | humanizeDuration }}.
      description: "`stallgate why` on the waiting pod names the work that holds the quota."

  # Someone has to act: the head waits for something that will not end by itself.
  - alert: StallgateQueueBlocked
    expr: >-
      max by (namespace, queue, reason) (stallgate_queue_head_reason)
      and on (namespace, queue) stallgate_queue_blocked == 1
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: Waiting will not help the head of queue {{ $labels.namespace }}/{{ $labels.queue }}, whose reason is {{ $labels.reason }}.
      description: "`stallgate queues -n {{ $labels.namespace }}` names the head, and `stallgate why` on it says what is in its way."

  # The metrics do not have the head's size, so a head that is larger than the guarantee counts too.
  # Raise the half hour if a Pool's reclaimAfter is longer.
  - alert: StallgateGuaranteeUnmet
    expr: >-
      max by (namespace, queue) (stallgate_queue_head_wait_seconds) > 1800
      and on (namespace, queue) stallgate_queue_head_reason{reason=~"PoolFull|NoNode|NoDomain|Reserved|Pressure"}
      and on (namespace, queue) stallgate_queue_guaranteed > 0
      unless on (namespace, queue) stallgate_queue_used >= (stallgate_queue_guaranteed > 0)
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: Queue {{ $labels.namespace }}/{{ $labels.queue }} is under its guarantee, and its head has waited {{ $value | humanizeDuration }}.
      description: "`stallgate why` on the head names what is in its way. A Pool takes borrowed room back only if it has `reclaimAfter`."

  - alert: StallgateQueueBudgetLow
    expr: >-
      max by (namespace, queue, resource) (stallgate_queue_budget_spent_hours / stallgate_queue_budget_hours) >= 0.8 < 1
    for: 5m
    labels: {severity: info}
    annotations:
      summary: Queue {{ $labels.namespace }}/{{ $labels.queue }} has spent {{ $value | humanizePercentage }} of its budget of {{ $labels.resource }}.
      description: "`stallgate usage -n {{ $labels.namespace }} --by day` shows when it was spent."

  - alert: StallgateQueueBudgetSpent
    expr: max by (namespace, queue, resource) (stallgate_queue_budget_spent_hours >= stallgate_queue_budget_hours)
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: Queue {{ $labels.namespace }}/{{ $labels.queue }} has spent its budget of {{ $labels.resource }}.
      description: New work waits for the next period, or until the Queue's `spec.budget` is raised.

  - alert: StallgatePoolBudgetSpent
    expr: max by (pool, resource) (stallgate_pool_budget_spent_hours >= stallgate_pool_budget_hours)
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: Pool {{ $labels.pool }} has spent its budget of {{ $labels.resource }}.
      description: New work in all its queues waits for the next period, or until the Pool's `spec.budget` is raised.

  - alert: StallgateWatchFailing
    expr: sum by (kind) (increase(stallgate_watch_restarts_total[5m])) > 5
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: stallgate keeps failing to list or watch {{ $labels.kind }} objects, and a leader releases nothing meanwhile.
      description: The replica's log has the API server's answer. If a right is missing, `stallgate install` restores it.

  - alert: StallgateReleasesSlow
    expr: max(stallgate_release_timeout_seconds) > 2
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "Releases keep needing more time than usual, and now get {{ $value }} s."
      description: "`stallgate doctor` names the webhooks that see updates of pods. One of them is probably slow."

  - alert: StallgateRefusing
    expr: sum by (namespace, queue) (increase(stallgate_refusals_total[20m])) > 0
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: "Queue {{ $labels.namespace }}/{{ $labels.queue }} keeps refusing pods or Jobs."
      description: "A controller may be unable to restart a service. `stallgate doctor` names it, with the fix."

  - alert: StallgateFenceOpen
    expr: max(stallgate_fence_open) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: A former leader's late release would get through, and could exceed a quota.
      description: Run `stallgate doctor`.

  # The gauge is 0 until a replica has loaded a certificate.
  - alert: StallgateCertificateExpiring
    expr: min(stallgate_certificate_expiry_timestamp_seconds > 0) - time() < 7 * 86400
    for: 10m
    labels: {severity: critical}
    annotations:
      summary: stallgate's certificate expires within a week. Enabled namespaces then take no new pods.
      description: Renewal has failed, or a replica has refused the new pair. Its log says which.
