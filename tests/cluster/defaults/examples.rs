//! The files in `manifests/examples`, and the YAML in the docs.

use std::{fs, path::PathBuf};

use lab::{Lab, NodeSpec, Stats, Value, build::Edit, documents, items, json, repository, text};

use super::{RACK, rack_of};
use crate::team::{Team, add_devices, device_key, running, waiting};

/// Rack `small` cannot take a gang of four 1-CPU pods.
pub fn add_fleet(lab: &Lab) {
    for (name, rack, cpu) in [("small-0", "small", "2"), ("large-0", "large", "32"), ("large-1", "large", "32")] {
        lab.add_node(NodeSpec::new(name).cpu(cpu).label(RACK, rack));
    }
}

fn example(name: &str) -> Vec<Value> {
    Lab::manifest(&format!("manifests/examples/{name}.yaml"))
}

/// Applies an example in order, and gives its last namespace. Settings get time to reach the webhook.
pub fn apply<'a>(lab: &'a Lab, name: &str, ns: &'a str) -> Team<'a> {
    let team = Team { lab, ns };
    for object in example(name) {
        let metadata = &object["metadata"];
        match text(&object["kind"]) {
            "Namespace" => lab.namespace(text(&metadata["name"]), metadata["labels"].clone()),
            "Queue" => lab.queue(text(&metadata["namespace"]), text(&metadata["name"]), object["spec"].clone()),
            kind => {
                team.add(&object);
                if kind == "WorkloadPolicy" {
                    team.await_policy(&object);
                }
            }
        }
    }
    team
}

pub fn queue(lab: &Lab) {
    let team = apply(lab, "queue", "analytics");
    team.waits(&team.has(2, |pod| waiting(pod) && team.pods(running).len() == 4)[0].name, "Quota");
    team.has(4, running).iter().for_each(|pod| team.finish(&pod.name));
    team.has(2, running);
    assert_eq!(team.peak(), 4.0);
}

pub fn pool(lab: &Lab) {
    let (ads, research) = (apply(lab, "pool", "ads"), Team { lab, ns: "research" });
    ads.run(&ads.pod("borrower", "16"));
    research.hold(&research.pod("owner", "8"), "PoolFull");
    ads.finish("borrower");
    research.runs("owner");
}

pub fn training_in_one_rack(lab: &Lab) {
    let team = apply(lab, "training-in-one-rack", "training");
    assert_eq!(rack_of(lab, &team.has(4, running)), "large");
}

pub fn shared_fabric(lab: &Lab) {
    add_devices(lab, "fabric.example.com", 4);
    let team = apply(lab, "shared-fabric", "fabric");
    let pods = team.has(3, running);
    let claims = team.list("ResourceClaim");
    assert_eq!(claims.len(), 1, "{claims:?}");
    assert_eq!(items(&claims[0]["status"]["allocation"]["devices"]["results"]).len(), 1);
    for pod in &pods {
        assert_eq!(team.get("Pod", &pod.name)["spec"]["containers"][0]["resources"]["claims"][0]["name"], "fabric");
        team.finish(&pod.name);
    }
    team.job_is("allreduce", "Complete");
    lab.wait_until("the claim goes when the Job ends", 60, || team.list("ResourceClaim").is_empty());
}

pub fn gpu_for_each_pod(lab: &Lab) {
    add_devices(lab, "gpu.example.com", 4);
    let team = apply(lab, "gpu-for-each-pod", "inference");
    let first = team.has(2, running).remove(0);
    team.charged(&device_key("gpu.example.com"), "2");
    let third = team.has(1, waiting).remove(0);
    team.waits(&third.name, "Quota");
    let claims = team.list("ResourceClaim");
    assert_eq!(claims.iter().filter(|claim| claim["status"]["allocation"].is_object()).count(), 2);
    team.finish(&first.name);
    team.runs(&third.name);
}

pub fn pressure(lab: &Lab) {
    let stalled = |name, percent| NodeSpec::new(name).stats(Stats::memory_stall(percent).faster(60.0));
    let batch = lab.add_node(stalled("batch", 20.0).label("example.com/fleet", "batch"));
    let (other, barely) = (lab.add_node(stalled("other", 20.0)), lab.add_node(stalled("barely", 0.1)));
    apply(lab, "pressure", "");
    lab.wait_until("the batch node is closed", 60, || batch.is_closed());
    lab.wait_until("the other is avoided", 60, || other.taints() == ["stallgate.dev/pressured:PreferNoSchedule"]);
    assert!(barely.taints().is_empty());
    // By name, it comes before other-nodes.
    apply(lab, "often-quoted", "");
    lab.wait_until("any stall at all closes a node", 60, || barely.is_closed());
}

fn files(dir: &str, extension: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(repository().join(dir)).unwrap_or_else(|error| panic!("{dir}: {error}"));
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|e| e == extension));
    assert!(!paths.is_empty(), "{dir} has no .{extension} file");
    paths
}

pub fn every_one_is_applied_by_a_test() {
    for file in files("manifests/examples", "yaml") {
        let call = format!("lab, \"{}\"", file.file_stem().unwrap().display());
        if ![include_str!("examples.rs"), include_str!("../frameworks/examples.rs")].concat().contains(&call) {
            assert!(include_str!("../native.rs").contains(&call), "no test applies {}", file.display());
            crate::native::can_run(&format!("the example {}", file.file_name().unwrap().display()));
        }
    }
}

/// The content of each `yaml` fence, and of each here-document that is given to kubectl.
fn yaml_blocks(page: &str) -> Vec<String> {
    let (mut lines, mut blocks) = (page.lines(), Vec::new());
    while let Some(line) = lines.next() {
        let end = match line.split_once("<<") {
            _ if line.trim() == "```yaml" => "```",
            Some((command, word)) if command.contains("kubectl") => word.trim().trim_matches(['\'', '"']),
            _ => continue,
        };
        let body: Vec<_> = lines.by_ref().take_while(|line| line.trim() != end).collect();
        blocks.push(body.join("\n"));
    }
    blocks
}

pub fn the_docs_yaml_is_accepted(lab: &Lab) {
    let (mut checked, mut faults) = (0, Vec::new());
    for page in [files("", "md"), files("docs", "md"), files("certs", "md")].concat() {
        let blocks = yaml_blocks(&fs::read_to_string(&page).unwrap());
        let with_kinds = blocks.iter().filter(|block| block.lines().any(|line| line.trim().starts_with("kind:")));
        for object in with_kinds.flat_map(|block| documents(block)).filter(|object| object["kind"].is_string()) {
            let (kind, name) = (text(&object["kind"]), text(&object["metadata"]["name"]));
            let place = format!("{}: {kind} {name}", page.display());
            if !lab.api.serves(kind) && !text(&object["apiVersion"]).starts_with("stallgate.dev") {
                lab::notice(&format!("SKIPPED {place}: this API server has no such kind"));
                continue;
            }
            if name.is_empty() || !object["apiVersion"].is_string() {
                faults.push(format!("{place} cannot be pasted: it needs apiVersion and metadata.name"));
                continue;
            }
            // A namespace of its own, so that neither another page nor an example has taken the name.
            let ns = format!("docs-{checked}");
            lab.namespace(&ns, json!({}));
            let path = format!("{}?fieldValidation=Strict", lab.api.path(kind, &ns, ""));
            let fresh = object.clone().merge(json!({"metadata": {"namespace": null, "name": format!("{name}-docs")}}));
            let reply = lab.api.dry_run().call("POST", &path, "application/json", &fresh);
            faults.extend((!reply.is_ok()).then(|| format!("{place}: {reply}")));
            checked += 1;
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
    assert!(checked > 0, "the docs have no YAML to check");
}
