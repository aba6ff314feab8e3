# promtool test rules manifests/alerts.test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
- name: a handover is not an outage, and two followers are
  interval: 1m
  input_series:
  - {series: 'stallgate_leader{pod="a"}', values: 1 1 0x20}
  - {series: 'stallgate_leader{pod="b"}', values: 0 0 0 1 1 1 0x16}
  promql_expr_test:
  - {expr: 'count_over_time(ALERTS{alertstate="firing"}[7m])', eval_time: 7m, exp_samples: []}
  - expr: ALERTS{alertstate="firing"}
    eval_time: 8m
    exp_samples:
    - {labels: 'ALERTS{alertname="StallgateNoLeader", alertstate="firing", severity="critical"}', value: 1}

- name: no replica at all
  interval: 1m
  promql_expr_test:
  - expr: count by (alertname) (ALERTS{alertstate="firing"})
    eval_time: 3m
    exp_samples:
    - {labels: '{alertname="StallgateNoLeader"}', value: 1}

- name: only lasting node states alert
  interval: 1m
  input_series:
  - {series: 'stallgate_nodes{state="Calm"}', values: 5x40}
  - {series: 'stallgate_nodes{state="Stalled"}', values: 1x4 0x4 2x30}
  - {series: 'stallgate_nodes{state="Unknown"}', values: 0x9 1x30}
  alert_rule_test:
  - {alertname: StallgateNodesStalled, eval_time: 19m, exp_alerts: []}
  - alertname: StallgateNodesStalled
    eval_time: 20m
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations:
        summary: "Nodes are stalled: 2."
        description: "`stallgate nodes` names them, and `stallgate why node/NAME` the pods behind the pressure."
  - {alertname: StallgateNodesUnknown, eval_time: 24m, exp_alerts: []}
  - alertname: StallgateNodesUnknown
    eval_time: 25m
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations:
        summary: "Nodes give no pressure reading, and stay open whatever their state: 1."
        description: "`stallgate nodes` gives the reason for each."

- name: a busy queue is slow at worst, and an empty one is neither
  interval: 1m
  input_series:
  - {series: 'stallgate_queue_head_wait_seconds{namespace="a", queue="stuck"}', values: 0+60x400}
  - {series: 'stallgate_queue_running_pods{namespace="a", queue="stuck"}', values: 0x400}
  - {series: 'stallgate_queue_head_wait_seconds{namespace="a", queue="busy"}', values: 0+60x400}
  - {series: 'stallgate_queue_running_pods{namespace="a", queue="busy"}', values: 8x400}
  - {series: 'stallgate_queue_head_wait_seconds{namespace="a", queue="empty"}', values: 0x400}
  - {series: 'stallgate_queue_running_pods{namespace="a", queue="empty"}', values: 0x400}
  alert_rule_test:
  - {alertname: StallgateQueueStuck, eval_time: 20m, exp_alerts: []}
  - alertname: StallgateQueueStuck
    eval_time: 21m
    exp_alerts:
    - exp_labels: {severity: warning, namespace: a, queue: stuck}
      exp_annotations:
        summary: Queue a/stuck runs nothing, and its head has waited 21m 0s.
        description: "`stallgate queues -n a` says why."
  - {alertname: StallgateQueueSlow, eval_time: 6h, exp_alerts: []}
  - alertname: StallgateQueueSlow
    eval_time: 370m
    exp_alerts:
    - exp_labels: {severity: info, namespace: a, queue: busy}
      exp_annotations:
        summary: The head of queue a/busy has waited 6h 10m 0s.
        description: "`stallgate why` on the waiting pod names the work that holds the quota."

- name: a blocked head alerts with its reason, and one that only waits, or is blocked briefly, does not
  interval: 1m
  input_series:
  - {series: 'stallgate_queue_blocked{namespace="a", queue="spark", pod="leader"}', values: 1x30}
  - {series: 'stallgate_queue_head_reason{namespace="a", queue="spark", reason="Deadlock", pod="leader"}', values: 1x30}
  - {series: 'stallgate_queue_blocked{namespace="a", queue="brief"}', values: 1x7 0x22}
  - {series: 'stallgate_queue_head_reason{namespace="a", queue="brief", reason="PoolFull"}', values: 1x30}
  - {series: 'stallgate_queue_blocked{namespace="a", queue="busy"}', values: 0x30}
  - {series: 'stallgate_queue_head_reason{namespace="a", queue="busy", reason="PoolFull"}', values: 1x30}
  alert_rule_test:
  - {alertname: StallgateQueueBlocked, eval_time: 9m, exp_alerts: []}
  - alertname: StallgateQueueBlocked
    eval_time: 11m
    exp_alerts:
    - exp_labels: {severity: warning, namespace: a, queue: spark, reason: Deadlock}
      exp_annotations:
        summary: Waiting will not help the head of queue a/spark, whose reason is Deadlock.
        description: "`stallgate queues -n a` names the head, and `stallgate why` on it says what is in its way."

- name: the oldest certificate alerts a week ahead, and a starting replica does not
  interval: 1m
  input_series:
  - {series: 'stallgate_certificate_expiry_timestamp_seconds{pod="old"}', values: 606600x60}
  - {series: 'stallgate_certificate_expiry_timestamp_seconds{pod="renewed"}', values: 9000000x60}
  - {series: 'stallgate_certificate_expiry_timestamp_seconds{pod="starting"}', values: 0x60}
  alert_rule_test:
  - {alertname: StallgateCertificateExpiring, eval_time: 40m, exp_alerts: []}
  - alertname: StallgateCertificateExpiring
    eval_time: 41m
    exp_alerts:
    - exp_labels: {severity: critical}
      exp_annotations:
        summary: stallgate's certificate expires within a week. Enabled namespaces then take no new pods.
        description: Renewal has failed, or a replica has refused the new pair. Its log says which.

- name: Windows nodes are no fault, and an open fence and slow releases are
  interval: 1m
  input_series:
  - {series: stallgate_leader, values: 1x20}
  - {series: 'stallgate_nodes{state="Unknown"}', values: 2x20}
  - {series: stallgate_nodes_not_linux, values: 2x20}
  - {series: stallgate_fence_open, values: 1x20}
  - {series: stallgate_release_timeout_seconds, values: 8x20}
  promql_expr_test:
  - expr: count by (alertname) (ALERTS{alertstate="firing"})
    eval_time: 20m
    exp_samples:
    - {labels: '{alertname="StallgateFenceOpen"}', value: 1}
    - {labels: '{alertname="StallgateReleasesSlow"}', value: 1}

- name: a controller that keeps being refused is a fault, and one refusal is not
  interval: 1m
  input_series:
  - {series: stallgate_leader, values: 1x60}
  - {series: 'stallgate_refusals_total{namespace="shop",queue="default"}', values: 0+1x60}
  - {series: 'stallgate_refusals_total{namespace="ml",queue="default"}', values: 0 1x59}
  promql_expr_test:
  - expr: count by (alertname, namespace) (ALERTS{alertstate="firing"})
    eval_time: 40m
    exp_samples:
    - {labels: '{alertname="StallgateRefusing",namespace="shop"}', value: 1}

- name: a budget warns and then alerts, and its queue is not also called stuck
  interval: 1m
  input_series:
  - {series: stallgate_leader, values: 1x30}
  - {series: 'stallgate_queue_budget_hours{namespace="a",queue="q",resource="cpu"}', values: 100x30}
  - {series: 'stallgate_queue_budget_spent_hours{namespace="a",queue="q",resource="cpu"}', values: 79x9 80x9 100x10}
  - {series: 'stallgate_queue_head_wait_seconds{namespace="a",queue="q"}', values: 0x19 9999x10}
  - {series: 'stallgate_queue_running_pods{namespace="a",queue="q"}', values: 0x30}
  - {series: 'stallgate_queue_head_reason{namespace="a",queue="q",reason="BudgetSpent"}', values: _x20 1x10}
  - {series: 'stallgate_pool_budget_hours{pool="p",resource="cpu"}', values: 500x30}
  - {series: 'stallgate_pool_budget_spent_hours{pool="p",resource="cpu"}', values: 499x19 501x10}
  promql_expr_test:
  - {expr: ALERTS, eval_time: 9m, exp_samples: []}
  - expr: count by (alertname) (ALERTS{alertstate="firing"})
    eval_time: 19m
    exp_samples:
    - {labels: '{alertname="StallgateQueueBudgetLow"}', value: 1}
  - expr: count by (alertname) (ALERTS{alertstate="firing"})
    eval_time: 29m
    exp_samples:
    - {labels: '{alertname="StallgateQueueBudgetSpent"}', value: 1}
    - {labels: '{alertname="StallgatePoolBudgetSpent"}', value: 1}

- name: a guarantee is unmet only for a queue that is under it and lacks shared room
  interval: 1m
  input_series:
  - {series: 'stallgate_queue_head_wait_seconds{namespace="a",queue="owed"}', values: 2000x10}
  - {series: 'stallgate_queue_head_reason{namespace="a",queue="owed",reason="PoolFull"}', values: 1x10}
  - {series: 'stallgate_queue_guaranteed{namespace="a",queue="owed",resource="cpu"}', values: 8x10}
  - {series: 'stallgate_queue_used{namespace="a",queue="owed",resource="cpu"}', values: 2x10}
  - {series: 'stallgate_queue_head_wait_seconds{namespace="a",queue="borrows"}', values: 2000x10}
  - {series: 'stallgate_queue_head_reason{namespace="a",queue="borrows",reason="PoolFull"}', values: 1x10}
  - {series: 'stallgate_queue_guaranteed{namespace="a",queue="borrows",resource="cpu"}', values: 8x10}
  - {series: 'stallgate_queue_used{namespace="a",queue="borrows",resource="cpu"}', values: 8x10}
  - {series: 'stallgate_queue_head_wait_seconds{namespace="a",queue="paused"}', values: 2000x10}
  - {series: 'stallgate_queue_head_reason{namespace="a",queue="paused",reason="QueuePaused"}', values: 1x10}
  - {series: 'stallgate_queue_guaranteed{namespace="a",queue="paused",resource="cpu"}', values: 8x10}
  - {series: 'stallgate_queue_head_wait_seconds{namespace="a",queue="no-guarantee"}', values: 2000x10}
  - {series: 'stallgate_queue_head_reason{namespace="a",queue="no-guarantee",reason="PoolFull"}', values: 1x10}
  promql_expr_test:
  - expr: count by (queue) (ALERTS{alertname="StallgateGuaranteeUnmet",alertstate="firing"})
    eval_time: 6m
    exp_samples:
    - {labels: '{queue="owed"}', value: 1}

- name: a watch that keeps failing is a fault, and one short outage is not
  interval: 1m
  input_series:
  - {series: 'stallgate_watch_restarts_total{kind="Pod"}', values: 0+4x30}
  - {series: 'stallgate_watch_restarts_total{kind="Node"}', values: 0 20x29}
  promql_expr_test:
  - expr: count by (kind) (max_over_time(ALERTS{alertname="StallgateWatchFailing",alertstate="firing"}[20m]))
    eval_time: 20m
    exp_samples:
    - {labels: '{kind="Pod"}', value: 1}
