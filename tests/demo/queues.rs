//! A queue, a gang, and two tenants of a pool.

use std::collections::BTreeSet;

use lab::{Lab, PodEvent, build, build::Edit, json};

use crate::{chapter, pressure::clear, say, show};

fn is_running(pod: &PodEvent) -> bool {
    pod.phase == "Running" && !pod.deleted
}

/// What `kubectl describe pod` would say.
fn why_waiting(lab: &Lab, namespace: &str, name: &str) -> String {
    lab.wait_for(&format!("pod {name} is told why it waits"), 60, || {
        let pod = lab.api.get("Pod", namespace, name).ok();
        build::condition(&pod, "stallgate.dev/Admitted")["message"].as_str().map(str::to_owned)
    })
}

pub fn queue(lab: &Lab) {
    chapter("Work waits for quota");
    lab.enabled_namespace("etl");
    lab.queue("etl", "default", json!({"quota": {"cpu": 4}}));
    let tasks: Vec<_> = (1..=6).map(|number| format!("task-{number}")).collect();
    for (index, name) in tasks.iter().enumerate() {
        let pod = build::pod("etl", name, "2");
        lab.api.create(&if index < 2 { pod } else { pod.run_for(0.3) }).ok();
    }
    say("Six plain pods of 2 CPUs arrive in a namespace whose Queue has a quota of 4.");
    lab.wait_until("two run", 60, || lab.pods.count("etl", is_running) == 2);
    say(format!("Two run. task-3 says: {}", why_waiting(lab, "etl", "task-3")));
    let refusal = lab.api.create(&build::pod("etl", "huge", "5")).refused(403);
    say(format!("A pod of 5 CPUs is refused at once: {refusal}"));

    tasks[..2].iter().for_each(|name| lab.finish_pod("etl", name, 0));
    lab.wait_until("all six have run", 60, || lab.pods.count("etl", |pod| pod.phase == "Succeeded") == 6);
    let peak = lab.pods.peak_released_cpu(|pod| pod.namespace == "etl");
    assert_eq!(peak, 4000);
    say(format!("As each ends the next starts. All six have run, on at most {} CPUs at once.", peak / 1000));
}

pub fn gang(lab: &Lab) {
    chapter("A training Job starts whole, in one rack");
    lab.enabled_namespace("ml");
    let policy = json!({"gang": {"jobs": "Indexed"}, "topologyKey": "example.com/rack"});
    lab.api.apply(&build::workload_policy("training", policy)).ok();
    lab.queue("ml", "default", json!({"quota": {"cpu": 12}}));
    lab.place(&build::pod("ml", "notebook", "3"));
    lab.api.create(&build::indexed_job("ml", "train", 4, "3")).ok();
    say(
        "A WorkloadPolicy makes gangs of Indexed Jobs. One of 4 pods needs all 12 CPUs of its queue; a notebook has 3.",
    );

    let members = || -> Vec<_> { lab.pods.latest("ml").into_iter().filter(|pod| pod.name != "notebook").collect() };
    lab.wait_until("the Job has its pods", 60, || members().len() == 4);
    let why = why_waiting(lab, "ml", &members()[0].name);
    assert!(members().iter().all(|pod| pod.gated));
    say(format!("Three would fit, and none starts: {why}"));

    lab.finish_pod("ml", "notebook", 0);
    lab.wait_until("the gang runs", 60, || members().iter().all(is_running));
    let nodes: BTreeSet<_> = members().into_iter().filter_map(|pod| pod.node).collect();
    let rack = |node: &String| {
        lab.api.get("Node", "", node).ok()["metadata"]["labels"]["example.com/rack"].as_str().map(str::to_owned)
    };
    let racks: BTreeSet<_> = nodes.iter().filter_map(rack).collect();
    assert_eq!(racks.len(), 1, "the gang is spread over {racks:?}");
    say(format!(
        "The notebook ends. All 4 start, on {}, in rack {}.",
        Vec::from_iter(nodes).join(" and "),
        String::from_iter(racks)
    ));
    lab.api.delete("Job", "ml", "train").ok();
    clear(lab, "ml");
}

pub fn pool(lab: &Lab) {
    chapter("Two tenants share a pool");
    lab.api.apply(&build::pool("shared", json!({"capacity": {"cpu": 8}, "reclaimAfter": "2s"}))).ok();
    for tenant in ["research", "ads"] {
        lab.enabled_namespace(tenant);
        lab.queue(tenant, "default", json!({"pool": "shared", "guaranteed": {"cpu": 4}}));
    }
    let submit = |tenant: &str, jobs: usize| {
        (1..=jobs).for_each(|number| drop(lab.api.create(&build::job(tenant, &format!("job-{number}"), 1, "2")).ok()));
    };
    let cpus = |tenant: &str| 2 * lab.pods.count(tenant, is_running);
    submit("research", 4);
    lab.wait_until("research has the whole pool", 60, || cpus("research") == 8);
    say("research and ads are each guaranteed 4 of 8 CPUs. ads is idle, so research's Jobs borrow all 8.");

    submit("ads", 2);
    lab.wait_until("each has its guarantee", 60, || [cpus("research"), cpus("ads")] == [4, 4]);
    say("ads submits 4 CPUs of Jobs. After reclaimAfter, two of research's Jobs go back into their queue.");
    lab.wait_until("the two wait again", 60, || lab.pods.count("research", |pod| pod.gated && !pod.deleted) == 2);
    lab.wait_until("the statuses, which are written every few seconds, have caught up", 60, || {
        let status = |kind, namespace, name| lab.api.get(kind, namespace, name).ok()["status"].take();
        let (research, pool) = (status("Queue", "research", "default"), status("Pool", "", "shared"));
        let is_even = pool["queues"].as_array().is_some_and(|queues| queues.iter().all(|it| it["share"] == 50));
        is_even && research["waiting"] == 2 && status("Queue", "ads", "default")["used"]["cpu"] == "4"
    });
    show(lab, &["queues", "-A"]);

    lab.pods.latest("ads").iter().for_each(|pod| lab.finish_pod("ads", &pod.name, 0));
    lab.wait_until("research borrows again", 60, || cpus("research") == 8);
    assert!(lab.api.list("Job", "research").iter().all(|job| job["status"]["failed"].is_null()));
    assert_eq!(lab.pods.peak_released_cpu(|pod| ["research", "ads"].contains(&&*pod.namespace)), 8000);
    say("ads finishes, and they run again. No Job counted a failure, and the pool never held more than 8 CPUs.");
}
