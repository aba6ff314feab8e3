//! Least harm, on the real Job controller.

use lab::{Interference, Lab, Launch, assert_says, build, build::Edit, json};

use crate::{
    pools::{peak, pool},
    team::{PREEMPTED, Team, is_tracked, running, waiting},
};

/// A pool of 4 CPUs. The borrower's Indexed Job, with `backoffLimit: 0`, fills it, and the owner is guaranteed 1.
fn lent_to_a_job<'a>(lab: &'a Lab, borrower: &'a str, owner: &'a str) -> [Team<'a>; 2] {
    let queues = [(borrower, json!({"guaranteed": {"cpu": 3}})), (owner, json!({"guaranteed": {"cpu": 1}}))];
    let teams @ [borrower, _] = pool(lab, owner, json!({"capacity": {"cpu": 4}, "reclaimAfter": "1s"}), queues);
    borrower.add(&build::indexed_job(borrower.ns, "trials", 4, "1"));
    borrower.has(4, running);
    teams
}

#[track_caller]
fn completes_with_no_failure(team: Team) {
    team.has(4, running).iter().for_each(|pod| team.finish(&pod.name));
    let status = &team.job_is("trials", "Complete")["status"];
    assert!(status["failed"].is_null() && status["completedIndexes"] == "0-3", "{status}");
}

pub fn one_pod_of_a_job_is_stopped_and_the_job_completes(lab: &Lab) {
    let teams @ [borrower, owner] = lent_to_a_job(lab, "trials-borrower", "trials-owner");
    for claim in 1..=3 {
        let claimant = format!("claimant-{claim}");
        owner.run(&owner.pod(&claimant, "1"));
        borrower.has(1, waiting);
        let stopped = borrower.has(claim, |pod| pod.ended());
        assert_says(&borrower.event(&stopped[0].name, "Reclaimed"), &["guarantee"]);
        assert_eq!(borrower.get("Job", "trials")["spec"]["suspend"], false);
        owner.finish(&claimant);
        borrower.has(4, running);
    }
    assert_eq!(borrower.pods(|pod| pod.ended()).len(), 3);
    borrower.until("Queue", "default", "counts three", |queue| queue["status"]["takenBack"][0]["times"] == 3);
    let why = lab::succeed(&mut lab.cli(&["why", "job/trials", "-n", borrower.ns]));
    assert_says(&why, &["job/trials was reclaimed 3 times"]);
    completes_with_no_failure(borrower);
    assert_eq!(peak(&teams), 4);
}

pub fn the_biggest_borrower_gives(lab: &Lab) {
    lab.api.create(&build::priority_class("slightly-higher", 1)).ok();
    let queues = [("greedy", json!({})), ("modest", json!({})), ("claiming", json!({"guaranteed": {"cpu": 2}}))];
    let [greedy, modest, owner] = pool(lab, "giving", json!({"capacity": {"cpu": 8}, "reclaimAfter": "1s"}), queues);
    greedy.add(&build::job(greedy.ns, "job", 3, "2").pod_spec(json!({"priorityClassName": "slightly-higher"})));
    greedy.has(3, running);
    modest.add(&build::job(modest.ns, "job", 1, "2"));
    modest.has(1, running);

    owner.run(&owner.pod("claimant", "2"));
    assert_eq!([greedy, modest].map(|team| team.pods(running).len()), [2, 1]);
}

pub fn a_pod_that_outlives_the_leader_that_marked_it_is_counted(lab: &Lab) {
    let first = lab.leader();
    let doomed = lab.launch(&Launch::new(&[]).relayed());
    lab.stop(&first);
    doomed
        .relay()
        .interfere(|_, target| if target.ends_with("/eviction") { Interference::Hold } else { Interference::Pass });
    let [borrower, owner] = lent_to_a_job(lab, "survivor-borrower", "survivor-owner");
    owner.add(&owner.pod("claimant", "1"));
    let marked =
        lab.wait_for("a pod loses its finalizer", 60, || borrower.list("Pod").into_iter().find(|pod| !is_tracked(pod)));
    doomed.kill();
    assert!(marked["metadata"]["annotations"][PREEMPTED].is_string());
    owner.delete("Pod", "claimant");

    lab.start_stallgate(&[]);
    borrower.until("Pod", lab::text(&marked["metadata"]["name"]), "is tracked again", |pod| {
        is_tracked(pod) && pod["metadata"]["annotations"][PREEMPTED].is_null()
    });
    completes_with_no_failure(borrower);
    assert_eq!(borrower.pods(|_| true).len(), 4, "no index ran twice");
}
