//! Pressure, and not only requests, decides where a pod goes.

use lab::{Stats, Value, build::Edit, json};

use super::{Fleet, QUICK, hasty, installed_lab};

#[test]
fn a_fuller_calm_node_beats_an_emptier_pressured_one() {
    let lab = installed_lab();
    let replica = lab.start_stallgate(&QUICK);
    let fleet = Fleet::new(&lab, "steer", hasty("Audit"));
    let (pressured, calm) = (fleet.node("half", "100"), fleet.node("fuller", "100"));
    for (node, requested, pressure) in [(&pressured, "50", 22.0), (&calm, "70", 3.0)] {
        lab.api.create(&fleet.pinned_pod(&node.name, node).resource("requests", "cpu", requested)).ok();
        node.play(Stats::cpu_pressure(pressure, 90.0));
    }
    lab.wait_for_verdict(&pressured, "Pressured");
    let all_go_to = |case: &str, node: &str| {
        for index in 0..3 {
            assert_eq!(lab.place(&fleet.pod(&format!("{case}-{index}"))), node, "{case}");
        }
    };
    all_go_to("stock", &pressured.name);

    fleet.set_policy(hasty("Prefer"));
    lab.wait_until("the soft taint is set", 30, || pressured.taints() == ["stallgate.dev/pressured:PreferNoSchedule"]);
    // The scheduler has a watch of its own. Each probe ends at once, so that they cannot fill the node instead.
    let mut probes = (0..).map(|index| fleet.pod(&format!("probe-{index}")).run_for(0.0));
    lab.wait_until("the scheduler sees the taint", 30, || lab.place(&probes.next().unwrap()) == calm.name);
    all_go_to("prefer", &calm.name);

    fleet.set_policy(hasty("Audit"));
    lab.wait_until("the soft taint is lifted", 30, || pressured.taints().is_empty());
    lab.use_extender();
    all_go_to("extender", &calm.name);

    fleet.set_policy(hasty("Enforce"));
    calm.play(Stats::memory_stall(9.0));
    let offer = json!({"Pod": fleet.pod("asked"), "NodeNames": [pressured.name, calm.name]}).to_string();
    let client = lab.client_of(&replica);
    let filtered = lab.wait_for("the extender filters a closed node", 30, || {
        let reply: Value = client.post("/extender/filter", offer.clone()).ok();
        (reply["NodeNames"] == json!([pressured.name])).then_some(reply)
    });
    assert!(calm.is_closed(), "the extender refuses only on the taint");
    assert!(filtered["FailedAndUnresolvableNodes"][&calm.name].is_string(), "{filtered}");

    replica.kill();
    all_go_to("ignorable", &pressured.name);
}
