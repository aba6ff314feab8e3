//! Reaching kubelets, what they are shown, and those that misbehave.

use lab::{Lab, Launch, Node, NodeSpec, Stats, Value, assert_says, build, build::Edit, json, pki::Authority, succeed};

use super::{QUICK, hasty, installed_lab};
use crate::cli::{doctor, with_kubelets};

#[test]
fn a_bad_kubelet_is_unknown_with_its_reason_and_harms_no_other_node() {
    let lab = installed_lab();
    lab.api.apply(&build::pressure_policy("all", hasty("Enforce"))).ok();
    let bad = [
        ("hangs", Stats::Hang, "timed out"),
        ("refuses", Stats::Unauthorized, "401"),
        ("garbage", Stats::garbage(), "not a Summary"),
        ("frozen", Stats::frozen(), "frozen"),
        ("gate-off", Stats::recorded("summary-gate-off.json"), "no PSI"),
        ("psi-off", Stats::recorded("summary-psi-disabled.json"), "all zero"),
        ("cgroup-v1", Stats::recorded("summary-cgroup-v1.json"), "all zero"),
        ("endless", Stats::Fixed(vec![b' '; 40 << 20].into()), "MiB"),
    ];
    let bad = bad.map(|(name, stats, reason)| (lab.add_node(NodeSpec::new(name).stats(stats)), reason));
    let [calm, stalled] = ["calm", "stalled"].map(|name| lab.add_node(NodeSpec::new(name)));
    lab.start_stallgate(&["--poll-interval=1s", "--stale-after=8s"]);

    stalled.play(Stats::memory_stall(9.1));
    lab.wait_until("the stalled node is closed", 30, || stalled.is_closed());
    for (node, reason) in &bad {
        lab.wait_until(&format!("node {} is Unknown, and says {reason:?}", node.name), 60, || {
            let (verdict, message) = node.verdict();
            verdict == "Unknown" && message.contains(reason)
        });
        assert_eq!(build::condition(&node.object(), "stallgate.dev/Stalled")["status"], "Unknown");
        lab.api.create(&build::pod("default", &node.name, "1").pod_spec(json!({"nodeName": node.name}))).ok();
        assert_eq!(node.taints(), [""; 0]);
    }
    assert_eq!(calm.verdict().0, "Calm");
    assert!(calm.polls() > 2 * bad[0].0.polls(), "the hung kubelet slowed the polling of another");

    the_nodes_command_shows(&lab, &[("calm", "Calm"), ("stalled", "Stalled"), ("stalled", "9.1"), ("refuses", "401")]);
    the_token_only_reads_stats(&lab, &calm);

    bad[0].0.play(Stats::calm());
    lab.wait_for_verdict(&bad[0].0, "Calm");
    stalled.play(Stats::Unauthorized);
    let polls = stalled.polls();
    lab.wait_until("two polls have failed", 30, || stalled.polls() >= polls + 2);
    assert!(stalled.is_closed(), "a failed poll reopened the node");
    lab.wait_until("a node with no sample for too long is open", 30, || !stalled.is_closed());
}

fn the_nodes_command_shows(lab: &Lab, rows: &[(&str, &str)]) {
    let print = |args: &[&str]| succeed(&mut with_kubelets(lab, args));
    let table = print(&["nodes", "-o", "wide"]);
    for (node, fact) in rows {
        let row = table.lines().find(|line| line.split_whitespace().next() == Some(node));
        assert_says(row.unwrap_or_else(|| panic!("no row for {node} in\n{table}")), &[fact]);
    }
    let json: Value = serde_json::from_str(&print(&["nodes", "-o", "json"])).unwrap();
    assert_eq!(json.as_array().map(Vec::len), Some(lab.api.list("Node", "").len()), "{json}");
}

fn the_token_only_reads_stats(lab: &Lab, node: &Node) {
    let rules = |api: &lab::Api, namespace: &str| {
        let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectRulesReview",
            "spec": {"namespace": namespace}});
        let status = &api.create(&review).ok()["status"];
        ["resourceRules", "nonResourceRules"].iter().flat_map(|key| status[key].as_array().unwrap().clone()).collect()
    };
    let nobody = lab.api.with_token(&lab.token("default", "default"));
    assert!(!node.tokens().is_empty());
    for token in node.tokens() {
        let shown = lab.api.with_token(&token);
        for namespace in ["default", "kube-system", lab::NAMESPACE] {
            let (everyones, mut extra): (Vec<Value>, Vec<Value>) =
                (rules(&nobody, namespace), rules(&shown, namespace));
            extra.retain(|rule| !everyones.contains(rule));
            assert_eq!(extra, [json!({"verbs": ["get"], "apiGroups": [""], "resources": ["nodes/stats"]})]);
        }
        shown.get("Secret", lab::NAMESPACE, "stallgate-tls").refused(403);

        use base64::Engine;
        let claims = base64::prelude::BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1).unwrap()).unwrap();
        let claims: Value = serde_json::from_slice(&claims).unwrap();
        assert!(claims["exp"].as_i64().unwrap() - claims["iat"].as_i64().unwrap() <= 3600, "{claims}");
    }
}

#[test]
fn kubelets_are_verified_unless_a_flag_says_otherwise() {
    let lab = installed_lab();
    let (private, stranger) = (Authority::new("kubelets"), Authority::new("a kubelet itself"));
    let nodes = [
        NodeSpec::new("cluster-ca"),
        NodeSpec::new("private-ca").certificate(private.issue(&["127.0.0.1"])),
        // As kubeadm leaves it: its own CA, and no IP address.
        NodeSpec::new("self-signed").certificate(stranger.issue(&["self-signed"])),
    ];
    let nodes = nodes.map(|spec| lab.add_node(spec));
    let launch =
        |flag: &[&str]| lab.launch(&Launch::new(&[&QUICK[..], &["--stale-after=4s"], flag].concat()).relayed());
    let expect = |verdicts: [&str; 3]| -> Vec<String> {
        nodes.iter().zip(verdicts).map(|(node, verdict)| lab.wait_for_verdict(node, verdict)).collect()
    };

    let replica = launch(&[]);
    let messages = expect(["Calm", "Unknown", "Unknown"]);
    assert_says(&messages[2], &["--kubelet-ca", "--kubelet-insecure-tls", "--kubelet-via-proxy"]);
    assert!(nodes[2].tokens().is_empty(), "an unverified kubelet was shown a token");
    lab.stop(&replica);

    let replica = launch(&["--kubelet-ca", &lab.write("kubelets.crt", &private.pem)]);
    expect(["Unknown", "Calm", "Unknown"]);
    lab.write("kubelets.crt", &stranger.pem);
    expect(["Unknown", "Unknown", "Calm"]);
    lab.stop(&replica);

    let replica = launch(&["--kubelet-insecure-tls"]);
    expect(["Calm"; 3]);
    lab.stop(&replica);

    let shown = || nodes.iter().map(|node| node.tokens().len()).sum::<usize>();
    let before = shown();
    launch(&["--kubelet-via-proxy"]);
    assert_says(&expect(["Unknown"; 3])[0], &["nodes/proxy"]);
    doctor::finds(&lab, || lab.cli(&["doctor"]), ["psi", "problem", "node proxy answered 403", "kubelet.access=proxy"]);
    let rule = json!({"apiGroups": [""], "resources": ["nodes/proxy"], "verbs": ["get"]});
    lab.api.patch("ClusterRole", "", "stallgate", &json!([{"op": "add", "path": "/rules/-", "value": rule}])).ok();
    expect(["Calm"; 3]);
    assert_eq!(shown(), before, "a kubelet was asked directly");
}
