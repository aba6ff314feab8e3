"""Forty mapped pods through one queue. `cargo test --test cluster airflow -- --ignored` runs it on the lab.

Run as a program, it needs no Airflow server: a LocalExecutor runs the tasks, and the exit status is the DAG's.
"""
# Airflow is installed for that test alone, so a type check has none of its types.
# mypy: disable-error-code="import-not-found"

import os
import sys

from airflow.providers.cncf.kubernetes.operators.pod import KubernetesPodOperator
from airflow.sdk import DAG

TASKS = 40

with DAG("through_a_queue", max_active_tasks=TASKS) as dag:
    KubernetesPodOperator.partial(
        task_id="work",
        namespace="airflow",
        image="example.com/work",
        in_cluster=False,
        config_file=os.environ["KUBECONFIG"],
        # The default is 120 s, and a backlog can be longer.
        schedule_timeout_seconds=3600,
        # Tells the lab's kubelet how long the container runs.
        annotations={"lab/run-for": "10"},
    ).expand(arguments=[[str(index)] for index in range(TASKS)])

if __name__ == "__main__":
    sys.exit(0 if dag.test(use_executor=True).state == "success" else 1)
