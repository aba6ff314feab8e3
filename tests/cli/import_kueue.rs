//! `import kueue`.

use lab::{assert_says, build, build::Edit};
use serde_json::{Value, json};

use crate::{Run, as_saved, file, run};

const SETUP: &str = "tests/cli/data/kueue.yaml";

fn import(input: impl AsRef<[u8]>) -> Run {
    run(&["import", "kueue", "-f", "-"], input)
}

/// The specs of what an import wrote, by kind and name, once `check` has passed it.
#[track_caller]
pub fn checked_specs(imported: &Run) -> Value {
    let checked = run(&["check", "-f", "-"], &imported.out);
    assert_eq!([imported.code, checked.code], [0, 0], "{}{}", imported.err, checked.err);
    let entry = |mut object: Value| {
        let path = [&object["kind"], &object["metadata"]["namespace"], &object["metadata"]["name"]];
        let path = path.into_iter().filter_map(Value::as_str).collect::<Vec<_>>().join("/");
        (path, if object["spec"].is_null() { object } else { object["spec"].take() })
    };
    lab::documents(&imported.out).into_iter().map(entry).collect()
}

fn kueue(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// A resource group with a nominal quota of 2 in each flavor.
fn group(resource: &str, flavors: &[&str]) -> Value {
    let quotas = |name| json!({"name": name, "resources": [{"name": resource, "nominalQuota": 2}]});
    json!({"coveredResources": [resource], "flavors": flavors.iter().map(quotas).collect::<Value>()})
}

fn cluster_queue(name: &str, more: Value) -> Value {
    let spec = json!({"namespaceSelector": {}, "resourceGroups": [group("cpu", &["plain"])]});
    kueue("ClusterQueue", name, spec.merge(more))
}

fn local_queue(name: &str, cluster_queue: &str) -> Value {
    kueue("LocalQueue", name, json!({"clusterQueue": cluster_queue}))
}

/// Adds the flavors that the tables use, and a LocalQueue for the ClusterQueue `a`.
fn import_with_flavors(objects: &[Value]) -> Run {
    let flavor = |name, labels| kueue("ResourceFlavor", name, json!({"nodeLabels": labels}));
    let common = [
        flavor("plain", json!({})),
        flavor("spot", json!({"price": "spot"})),
        flavor("fixed", json!({"price": "fixed"})),
        flavor("h100", json!({"gpu": "h100"})),
        local_queue("default", "a"),
    ];
    import(json!([&common[..], objects].concat()).to_string())
}

#[test]
fn quotas_borrowing_and_policies_carry_over() {
    let imported = import(file(SETUP));
    let gpus = |n: u32| json!({"example.com/gpu": n.to_string()});
    let by_flavor = |h100: u32, a100: u32| {
        gpus(h100 + a100)
            .merge(json!({"example.com/gpu@h100": h100.to_string(), "example.com/gpu@a100": a100.to_string()}))
    };
    let tolerations = json!([{"key": "gpu", "operator": "Exists", "effect": "NoSchedule"}]);
    let h100 =
        |n| json!({"name": "h100", "nodeLabels": {"gpu": "h100"}, "tolerations": tolerations, "capacity": gpus(n)});
    let a100 = |n| json!({"name": "a100", "nodeLabels": {"gpu": "a100"}, "capacity": gpus(n)});
    let want = json!({
        "Pool/company": {"capacity": gpus(36), "flavors": [h100(16), a100(20)], "reclaimAfter": "0s"},
        "Pool/research": {
            "parent": "company", "guaranteed": by_flavor(10, 4), "weight": 2.0,
            "capacity": gpus(31), "flavors": [h100(11), a100(20)], "reclaimAfter": "0s",
        },
        "Pool/products": {
            "parent": "company", "guaranteed": by_flavor(6, 16),
            "capacity": gpus(32), "flavors": [a100(16), h100(16)], "reclaimAfter": "0s",
        },
        "Queue/vision/default": {
            "pool": "research", "quota": gpus(17), "guaranteed": gpus(12), "lendable": {"example.com/gpu@h100": "3"}, "weight": 0.5,
            "flavors": [
                {"name": "h100", "quota": gpus(11), "guaranteed": gpus(8)},
                {"name": "a100", "quota": gpus(6), "guaranteed": gpus(4)},
            ],
            "overtakeFor": "0s", "backfill": "None", "preemptAfter": "0s",
        },
        "Queue/search/batch": {"pool": "products", "weight": 3.0},
        "Queue/search/default": {},
        "Queue/ads/default": {"pool": "products", "state": "Paused"},
        "WorkloadPolicy/kueue": {
            "kueue": {"topologies": [{"levels": ["example.com/block", "example.com/rack", "kubernetes.io/hostname"]}]},
        },
        "WorkloadPolicy/kueue-gangs": {
            "selector": {"matchExpressions": [{"key": "kueue.x-k8s.io/queue-name", "operator": "Exists"}]},
            "gang": {"jobs": "Indexed", "frameworks": ["All"]},
        },
        "PriorityClass/urgent": {
            "apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "urgent"},
            "value": 1000, "preemptionPolicy": "PreemptLowerPriority", "description": "For deadlines",
        },
    });
    assert_eq!(checked_specs(&imported), want);
    let notes = [
        "ClusterQueue products: it will take back what it has lent",
        "the PriorityClasses may preempt",
        "is added in search,",
        "reclaimFor: FairShare",
    ];
    assert_says(&imported.err, &notes);
    assert_says(&imported.out, &notes);
    assert!(!imported.err.contains("not known"), "{}", imported.err);
}

#[test]
fn the_version_and_the_form_of_the_files_do_not_matter() {
    let (setup, clean) = (file(SETUP), import(file(SETUP)).out);
    let older = setup.replace("v1beta2", "v1beta1").replace("cohortName", "cohort");
    let stored = json!({"metadata": {"uid": "u", "generation": 3}, "status": {"pendingWorkloads": 1}});
    let items: Value = lab::documents(&setup).into_iter().rev().map(|object| object.merge(stored.clone())).collect();
    let listed = json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string();
    for (index, form) in as_saved(&setup).into_iter().chain([older, listed].map(String::into_bytes)).enumerate() {
        assert_eq!(import(form).out, clean, "form {index}");
    }
}

#[test]
fn flavors_that_one_pool_cannot_have_count_as_a_total() {
    let with = |groups: Value| cluster_queue("a", json!({"resourceGroups": groups}));
    let gpu = "example.com/gpu";
    for (groups, flavors, cpu, note) in [
        (json!([group("cpu", &["plain"])]), json!([]), "2", "next:"),
        (json!([group("cpu", &["spot", "fixed"])]), json!(["spot", "fixed"]), "4", "next:"),
        (json!([group("cpu", &["spot", "plain"])]), json!([]), "4", "flavor plain has no nodeLabels"),
        (json!([group("cpu", &["spot", "h100"])]), json!([]), "4", "spot and h100 could match one node"),
        (json!([group("cpu", &["spot"; 9])]), json!([]), "18", "a Pool may have 8"),
        (json!([group("cpu", &["lost"])]), json!([]), "2", "ResourceFlavor lost: it is not in the input"),
        (json!([group(gpu, &["h100"]), group("cpu", &["spot"])]), json!(["spot"]), "2", "a pod gets only one flavor"),
        (json!([group("cpu", &["plain"]), group(gpu, &["h100"])]), json!(["h100"]), "2", "next:"),
    ] {
        let imported = import_with_flavors(&[with(groups.clone())]);
        let pool = checked_specs(&imported)["Pool/a"].take();
        let names: Value = pool["flavors"].as_array().into_iter().flatten().map(|it| it["name"].clone()).collect();
        assert_eq!((names, &pool["capacity"]["cpu"]), (flavors, &json!(cpu)), "{groups}");
        assert_says(&imported.err, &[note]);
    }
}

#[test]
fn a_cohort_lists_flavors_only_if_they_suit_all_its_queues() {
    let member =
        |name, flavor| cluster_queue(name, json!({"cohortName": "all", "resourceGroups": [group("cpu", &[flavor])]}));
    for (other, why) in [("plain", "ClusterQueue b has no flavors"), ("h100", "could match one node")] {
        let imported = import_with_flavors(&[member("a", "spot"), member("b", other)]);
        let specs = checked_specs(&imported);
        assert_eq!(specs["Pool/all"], json!({"capacity": {"cpu": "4"}}));
        // It may not borrow a flavor that it does not have.
        let spot = json!([{"name": "spot", "nodeLabels": {"price": "spot"}, "capacity": {"cpu": "2"}}]);
        assert_eq!([&specs["Pool/a"]["flavors"], &specs["Pool/a"]["capacity"]["cpu"]], [&spot, &json!("2")]);
        assert_eq!(specs["Queue/default/default"], json!({"pool": "a", "allowUnsetRequests": true}));
        assert_says(&imported.err, &["Cohort all: its Pool caps only the totals", why]);
    }
}

#[test]
fn a_queue_gets_nothing_that_it_had_no_quota_of() {
    let groups = json!([group("cpu", &["plain"]), group("memory", &["plain"]), group("example.com/gpu", &["plain"])]);
    let imported = import_with_flavors(&[
        cluster_queue("a", json!({"cohortName": "b"})),
        cluster_queue("b", json!({"cohortName": "b", "resourceGroups": groups})),
        cluster_queue("empty", json!({"resourceGroups": []})),
    ]);
    let specs = checked_specs(&imported);
    assert_eq!(specs["Queue/default/default"]["quota"], json!({"cpu": "4", "example.com/gpu": "0"}));
    assert_eq!([&specs["Pool/empty"]["capacity"], &specs["Pool/b-2"]["parent"]], [&json!({"pods": "0"}), &json!("b")]);
    assert_says(&imported.err, &["a: it has no quota of memory", "capped at 0 pods", "its Pool is named b-2"]);
}

#[test]
fn tenants_manifests_are_taken_as_kueue_takes_them() {
    let groups = json!([group("cpu", &["plain"]), group("memory", &["plain"])]);
    let setup = [cluster_queue("a", json!({"resourceGroups": groups})), local_queue("team", "a")];
    let imported = import_with_flavors(&setup).out;
    let no_memory = json!({"containers": [{"name": "main", "resources": {"requests": {"cpu": 1}}}]});
    let pod = build::pod("", "p", "1").pod_spec(no_memory.clone());
    let web =
        build::object("apps/v1", "Deployment", "", "web").merge(json!({"spec": {"template": {"spec": no_memory}}}));
    for manifest in [pod, web] {
        let input = format!("{imported}---\n{}", manifest.label("kueue.x-k8s.io/queue-name", "team"));
        let check = |input: &str| run(&["check", "-f", "-", "-o", "json"], input).json()[0].take();
        let verdict = check(&input);
        let queue = &verdict["object"]["metadata"]["labels"]["stallgate.dev/queue"];
        assert_eq!(json!([verdict["allowed"], queue]), json!([true, "team"]), "{verdict}");
        let strict = check(&input.replace("allowUnsetRequests: true", "allowUnsetRequests: false"));
        assert_says(lab::text(&strict["message"]), &["caps requests.memory"]);
    }
}

#[test]
fn nothing_is_dropped_without_a_note() {
    let a = |spec| cluster_queue("a", json!({"cohortName": "all"}).merge(spec));
    let flavor = |spec| kueue("ResourceFlavor", "f", spec);
    let mut lending = group("cpu", &["plain"]);
    lending["flavors"][0]["resources"][0]["lendingLimit"] = json!(1);
    let mut lending_one_of_two = group("cpu", &["plain", "spot"]);
    lending_one_of_two["flavors"][0]["resources"][0]["lendingLimit"] = json!(1);
    let mut misspelt = group("cpu", &["plain"]);
    misspelt["flavors"][0]["resources"][0]["borowingLimit"] = json!(1);
    let class = |more| kueue("WorkloadPriorityClass", "c", Value::Null).merge(more);
    for (object, note) in [
        (a(json!({"future": {"a": 1}})), "ClusterQueue a: spec.future is not known"),
        (
            a(json!({"resourceGroups": [misspelt]})),
            "spec.resourceGroups[0].flavors[0].resources[0].borowingLimit is not",
        ),
        (a(json!({})).merge(json!({"cohortName": "b"})), "a: cohortName is not known"),
        (a(json!({})).merge(json!({"apiVersion": "kueue.x-k8s.io/v2"})), "its version v2 is not known"),
        (a(json!({"queueingStrategy": "Random"})), "queueingStrategy: Random is not known"),
        (kueue("ClusterQueue", "a", json!({})), "Kueue admits nothing"),
        (a(json!({"namespaceSelector": {"matchLabels": {"a": "b"}}})), "namespaceSelector is left out"),
        (a(json!({"stopPolicy": "HoldAndDrain"})), "stops no running work"),
        (a(json!({"fairSharing": {"weight": 0}})), "becomes 0.001"),
        (a(json!({"flavorFungibility": {"whenCanBorrow": "TryNextFlavor"}})), "flavorFungibility is left out"),
        (a(json!({"preemption": {"reclaimWithinCohort": "LowerPriority"}})), "whatever the priority"),
        (a(json!({"preemption": {"borrowWithinCohort": {"policy": "LowerPriority"}}})), "borrowWithinCohort is left"),
        (a(json!({"preemption": {"withinClusterQueue": "LowerOrNewerEqualPriority"}})), "only work of lower priority"),
        (a(json!({"admissionChecks": ["old"]})), "admission checks (old)"),
        (a(json!({"admissionChecksStrategy": {"admissionChecks": [{"name": "new"}]}})), "admission checks (new)"),
        (a(json!({"admissionScope": {"admissionMode": "UsageBasedAdmissionFairSharing"}})), "usageHalfLife"),
        (a(json!({"concurrentAdmissionPolicy": {"migration": {}}})), "concurrentAdmissionPolicy is left out"),
        (cluster_queue("b", json!({"cohortName": "all", "resourceGroups": [lending]})), "lendingLimit is left out"),
        (a(json!({"resourceGroups": [group("credits", &["plain"])]})), "a: quota \"credits\" is no resource"),
        (cluster_queue("b", json!({})), "b: no LocalQueue in the input"),
        (local_queue("lost", "b"), "LocalQueue default/lost: its ClusterQueue is not in the input"),
        (local_queue("default", "b"), "more than once"),
        (local_queue(&"q".repeat(64), "a"), "will be refused until you change it: metadata.name"),
        (flavor(json!({})), "ResourceFlavor f: no ClusterQueue"),
        (flavor(json!({"nodeTaints": [{"key": "a"}]})), "nodeTaints is left out"),
        (flavor(json!({"tolerations": [{"key": "a", "tolerationSeconds": 5}]})), "tolerations[0].tolerationSeconds"),
        (flavor(json!({"topologyName": "t"})), "its Topology t is not in the input"),
        (class(json!({"value": 2_000_000_000})), "its value becomes 1000000000"),
        (class(json!({"value": 1})), "the PriorityClasses have preemptionPolicy: Never"),
        (a(json!({"resourceGroups": [lending_one_of_two]})), "lendable is the sum"),
        (kueue("AdmissionCheck", "c", json!({})), "AdmissionCheck c: admission checks have no equal"),
        (kueue("MultiKueueConfig", "c", json!({})), "keep Kueue"),
        (kueue("Novelty", "n", json!({})), "Novelty n: this kind has no equal"),
        (json!({"apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration"}), "Configuration: Kueue's"),
        (build::job("", "j", 1, "1"), "apply them as they are: Job (batch/v1)"),
    ] {
        let imported = import_with_flavors(&[object]);
        assert_eq!(imported.code, 0, "{note}: {}", imported.err);
        assert_says(&imported.err, &[note]);
    }
}

#[test]
fn bad_input_is_named() {
    let wrong = file(SETUP).replace("nominalQuota: 8", "nominalQuota: lots");
    assert_says(import(wrong).failure(2), &["<stdin>:47: spec.resourceGroups[0].flavors[0].resources[0].nominalQuota"]);
    let cohort = |name, parent| kueue("Cohort", name, json!({"parentName": parent}));
    for (objects, fault) in [
        (json!([cohort("a", "b"), cohort("b", "c"), cohort("c", "b")]), "a cycle, b -> c -> b;"),
        (json!([kueue("LocalQueue", "q", json!({}))]), "spec.clusterQueue: missing"),
        (json!([cohort("", "b")]), "metadata.name: missing"),
        (json!([build::job("", "j", 1, "1")]), "none of Kueue's objects"),
        (json!([]), "no objects"),
    ] {
        assert_says(import(objects.to_string()).failure(2), &[fault]);
    }
    assert_says(run(&["import", "kueue"], "").failure(2), &["no cluster to talk to"]);
}
