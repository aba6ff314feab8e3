//! `check`: verdicts, defaults, and files as people save them.

use lab::assert_says;
use lab::{build, build::Edit};
use serde_json::{Value, json};

use crate::{Run, as_saved, file, run};

const TEAM: &str = "tests/cli/data/team.yaml";

fn check(input: impl AsRef<[u8]>) -> Run {
    run(&["check", "-f", "-", "-o", "json"], input)
}

fn with_team(objects: &[Value]) -> Run {
    run(&["check", "-f", TEAM, "-", "-o", "json"], json!(objects).to_string())
}

#[test]
fn a_verdict_has_the_charge_and_each_default_with_its_policy() {
    let checked = run(&["check", "-f", TEAM, "-n", "team", "-o", "json"], "");
    let [job] = &checked.json().as_array().unwrap().clone()[..] else { panic!("{}", checked.out) };
    assert_eq!(
        json!([checked.code, job["kind"], job["namespace"], job["name"], job["allowed"]]),
        json!([0, "Job", "team", "train", true])
    );
    assert_eq!(job["charge"], json!({"cpu": "6", "memory": "4Gi", "pods": "4"}));
    assert_eq!(job["defaults"], json!({"gang": "training", "topologyKey": "training"}));
    assert_eq!(job["object"]["spec"]["template"]["metadata"]["annotations"]["stallgate.dev/gang-size"], "4");
    let text = run(&["check", "-f", TEAM], "").out;
    assert_says(
        &text,
        &["Job default/train: allowed", "6 cpu", "topologyKey example.com/rack, from WorkloadPolicy training"],
    );
}

#[test]
fn a_refusal_exits_1_and_the_rest_is_still_judged() {
    let unknown = build::pod("", "lost", "1").label("stallgate.dev/queue", "nowhere");
    let future = build::pod("", "small", "1").pod_spec(json!({"fieldOfTheFuture": [1]}));
    let cron = json!({"spec": {"jobTemplate": {"spec": build::indexed_job("", "x", 9, "1")["spec"]}}});
    let cron = build::object("batch/v1", "CronJob", "", "nightly").merge(cron);
    let checked =
        with_team(&[build::pod("", "huge", "9"), unknown, future, cron, build::object("v1", "ConfigMap", "", "c")]);
    let verdicts = checked.json();
    let allowed: Value = verdicts.as_array().unwrap().iter().map(|verdict| verdict["allowed"].clone()).collect();
    assert_eq!((checked.code, allowed), (1, json!([true, false, false, true, false])));
    assert_says(&verdicts[1]["message"].to_string(), &["9 cpu", "8"]);
    assert_says(&verdicts[2]["message"].to_string(), &["nowhere"]);
    assert_eq!(verdicts[3]["object"]["spec"]["fieldOfTheFuture"], json!([1]));
    assert_eq!(verdicts[3]["object"]["spec"]["schedulingGates"], json!([{"name": "stallgate.dev/queue"}]));
    assert_says(&checked.err, &["ConfigMap"]);
}

#[test]
fn the_files_decide_whether_a_namespace_is_enabled_and_groups_are_native() {
    let off = with_team(&[build::object("v1", "Namespace", "", "default"), build::pod("", "huge", "9")]);
    assert_eq!(off.code, 0);
    assert_says(&off.err, &["not enabled"]);
    let native = run(&["check", "-f", TEAM, "--workload-api", "v1beta1", "-o", "json"], "").json();
    assert!(native[0]["object"]["spec"]["template"]["spec"]["schedulingGroup"]["podGroupName"].is_string(), "{native}");
}

#[test]
fn the_form_of_the_file_does_not_matter() {
    let yaml = file(TEAM);
    let objects = lab::documents(&yaml);
    let forms = [
        format!("# a comment\n---\n---\n{}\n---\n# nothing\n", yaml.replace("---", "---\n\n--- # next")),
        yaml.replace("cpu: 1.5", "cpu: 1.50"),
        format!("{:#}", json!({"apiVersion": "v1", "kind": "List", "items": objects})).replace("  ", "\t"),
        objects.iter().map(|object| format!("{object:#}")).collect(),
        objects.iter().map(|object| format!("{object}\n---\n")).collect(),
    ];
    let clean = check(&yaml).json();
    for (index, form) in forms.map(String::into_bytes).into_iter().chain(as_saved(&yaml)).enumerate() {
        assert_eq!(check(form).json(), clean, "form {index}");
    }
}

#[test]
fn an_error_gives_the_file_the_line_and_the_field() {
    for (good, bad, want) in [
        (
            "cpu: 1.5",
            "cpu: lots",
            "<stdin>:24: spec.template.spec.containers[0].resources.requests.cpu: \"lots\" is not a",
        ),
        ("16Gi", "16GB", "<stdin>:6: spec.quota.memory: \"16GB\" is not a quantity"),
        ("  quota:", "  qouta:", "<stdin>:6: spec.qouta: unknown field"),
        ("  quota:", "  maxWait: 0s\n  quota:", "<stdin>:6: spec.maxWait: must be longer than 0s"),
        ("  quota:", "  weight: 0\n  quota:", "<stdin>:6: spec.weight: must be more than 0"),
        ("jobs: Indexed", "jobs: All", "<stdin>:33: spec.gang.jobs: unknown variant"),
        ("kind: Queue", "kind: Queues", "<stdin>:2: kind: unknown kind"),
        ("batch/v1", "v1", "<stdin>:8: apiVersion: write apiVersion: batch/v1"),
        ("  name: train\n", "  labels: {}\n", "<stdin>:10: metadata.name: missing"),
        ("  parallelism: 4", "\tparallelism: 4", "<stdin>:15: not valid YAML: indent with spaces"),
        ("  parallelism: 4", "  completions: 5", "<stdin>:15: not valid YAML: duplicate"),
    ] {
        assert_says(check(file(TEAM).replace(good, bad)).failure(2), &[want]);
    }
    let list = json!({"kind": "List", "items": [build::pod("", "a", "1"), build::pod("", "b", "-1")]});
    let line = format!("{list:#}").lines().position(|line| line.contains("\"-1\"")).unwrap() + 1;
    assert_says(check(format!("{list:#}")).failure(2), &[&format!("<stdin>:{line}: spec.containers[0].resources")]);
    assert_says(check(b"kind: Pod\n# caf\xe9\n").failure(2), &["<stdin>:2: this is not UTF-8"]);
    assert_says(check("just words").failure(2), &["<stdin>:1: expected YAML or JSON objects"]);
    assert_says(check("").failure(2), &["no objects"]);
}

#[test]
fn what_can_never_work_is_an_error_unless_it_is_from_a_cluster() {
    let pool = build::pool("p", json!({"nodeSelector": {"rack": "a b"}}));
    assert_says(check(pool.to_string()).failure(2), &["<stdin>:1: spec.nodeSelector", "not a valid label value"]);
    let stored = check(pool.merge(json!({"metadata": {"uid": "u"}})).to_string());
    assert_eq!((stored.code, stored.json()), (0, json!([])));
    assert_says(&stored.err, &["warning: Pool p", "not a valid label value"]);
    assert_says(check(format!("{}{{\"a\": 1}}{}", "[".repeat(100), "]".repeat(100))).failure(2), &["nested"]);
}

#[test]
fn no_output_carries_a_character_that_would_reorder_the_terminal() {
    let name = "a\u{202e}b\u{2066}c\u{9b}d";
    let pods = json!([build::pod("", name, "1"), build::pod("", "plain", "1")]).to_string();
    let [text, json, yaml] = ["wide", "json", "yaml"].map(|format| run(&["check", "-f", "-", "-o", format], &pods));
    assert!([&text, &json, &yaml].iter().all(|run| run.out.is_ascii()), "{}{}{}", text.out, json.out, yaml.out);
    assert_says(&text.out, &["a b c d"]);
    assert_eq!(json.json()[0]["name"], name);
    assert_eq!(lab::documents(&format!("all:\n{}", yaml.out))[0]["all"], json.json());
}

#[test]
fn the_two_spellings_from_guides_get_the_right_one() {
    let topology =
        json!({"spec": {"schedulingPolicy": {"gang": {"minCount": 2}, "topology": {"topologyKey": "rack"}}}});
    let group = build::object("scheduling.k8s.io/v1alpha2", "PodGroup", "", "g").merge(topology);
    assert_says(
        with_team(&[group]).failure(2),
        &["spec.schedulingPolicy.topology.topologyKey", "schedulingConstraints.topology"],
    );
    let source = json!({"resourceClaims": [{"name": "gpu", "source": {"resourceClaimTemplateName": "t"}}]});
    let job = build::job("", "j", 1, "1").pod_spec(source);
    assert_says(with_team(&[job]).failure(2), &["spec.template.spec.resourceClaims[0].source", "directly beside name"]);
}

#[test]
fn what_import_writes_and_every_example_pass() {
    let imported =
        run(&["import", "aws-batch", "tests/cli/data/job-queues.json", "tests/cli/data/compute-environments.json"], "");
    let job = |cpu| build::job("", "j", 1, cpu).label("stallgate.dev/queue", "high-priority");
    let codes = ["64", "65"].map(|cpu| check(format!("{}---\n{}", imported.out, job(cpu))).code);
    assert_eq!(codes, [0, 1]);
    for example in std::fs::read_dir(lab::repository().join("manifests/examples")).unwrap() {
        let checked = run(&["check", "-f", example.unwrap().path().to_str().unwrap()], "");
        assert_eq!(checked.code, 0, "{}{}", checked.out, checked.err);
    }
    let by_namespace = run(&["check", "-f", "manifests/examples/training-in-one-rack.yaml"], "");
    assert_says(&by_namespace.out, &["topologyKey example.com/rack, from WorkloadPolicy"]);
}

#[test]
fn a_fault_in_flavors_or_nesting_is_named_with_its_field() {
    let flavor = |name: &str, labels: Value| json!({"name": name, "nodeLabels": labels});
    let (h100, a100) = (flavor("h100", json!({"gpu": "h100"})), flavor("a100", json!({"gpu": "a100", "spot": "no"})));
    let pool = |spec| build::pool("p", spec);
    let queue = |spec| build::queue("team", "q", spec);
    let tolerating = |it| pool(json!({"flavors": [h100.clone().merge(json!({"tolerations": [it]}))]}));
    let many: Vec<_> = (0..9).map(|n| flavor(&format!("f{n}"), json!({"kind": n.to_string()}))).collect();
    let nine_labels: Value = (0..9).map(|n| (format!("k{n}"), "v")).collect();
    let part = |most, least| json!([{"name": "h100", "quota": {"requests.cpu": most}, "guaranteed": {"cpu": least}}]);
    for (object, fault) in [
        (pool(json!({"flavors": [h100, a100], "reclaimFor": "FairShare", "minRunTime": "10m"})), None),
        (pool(json!({"flavors": many[..8]})), None),
        (pool(json!({"parent": "top", "guaranteed": {"cpu": 4}, "weight": 0.5, "priority": -1})), None),
        (pool(json!({"flavors": [h100], "defaultQueue": {"flavors": part("1", "1"), "lendable": {"cpu": 0}}})), None),
        (queue(json!({"pool": "p", "flavors": part("1", "1000m"), "lendable": {"cpu": 0}})), None),
        (queue(json!({"preemptAfter": "0s"})), None),
        (tolerating(json!({"key": "spot", "operator": "Exists", "effect": "NoSchedule"})), None),
        (pool(json!({"flavors": many})), Some("spec.flavors: must be at most 8")),
        (pool(json!({"flavors": [h100, h100]})), Some("spec.flavors[1].name: two flavors have the same name")),
        (pool(json!({"flavors": [{"name": "any"}]})), Some("spec.flavors[0].nodeLabels: a flavor needs")),
        (pool(json!({"flavors": [flavor("a b", json!({"a": "b"}))]})), Some("not a valid name")),
        (pool(json!({"flavors": [flavor("a", json!({"a": "b c"}))]})), Some("not a valid label value")),
        (pool(json!({"flavors": [flavor("a", nine_labels)]})), Some("it has 9 keys, and may have 8")),
        (pool(json!({"flavors": [h100, flavor("spot", json!({"spot": "yes"}))]})), Some("h100 and spot could match")),
        (tolerating(json!({"key": "a", "operator": "Exists", "value": "b"})), Some("tolerations[0]: the operator")),
        (tolerating(json!({"value": "b"})), Some("give it a key")),
        (tolerating(json!({"key": "a", "effect": "Never"})), Some("its effect must be")),
        (pool(json!({"parent": "p"})), Some("spec.parent: a Pool cannot be its own parent")),
        (pool(json!({"parent": "top", "weight": 0})), Some("spec.weight: must be more than 0")),
        (pool(json!({"parent": "top", "reclaimFor": "Any"})), Some("spec.reclaimFor: unknown variant")),
        (pool(json!({"capacity": {}, "defaultQueue": {"flavors": part("1", "2")}})), Some("defaultQueue.flavors[0]")),
        (queue(json!({"pool": "p", "flavors": part("1", "2")})), Some("guaranteed 2 cpu, over its quota of 1 cpu")),
        (queue(json!({"pool": "p", "flavors": [{"name": "a"}, {"name": "a"}]})), Some("the same name")),
        (queue(json!({"flavors": [{"name": "a"}]})), Some("spec.flavors: flavors are defined by a Pool")),
        (queue(json!({"lendable": {"cpu": 1}})), Some("spec.lendable: only queues in a Pool")),
    ] {
        let checked = check(object.to_string());
        match fault {
            Some(fault) => assert_says(checked.failure(2), &[fault]),
            None => assert_eq!(checked.code, 0, "{object}: {}", checked.err),
        }
    }
}

#[test]
fn a_cycle_or_an_unknown_flavor_among_the_files_is_an_error() {
    let child = |name, parent| build::pool(name, json!({"parent": parent}));
    let with_h100 = build::pool("a", json!({"flavors": [{"name": "h100", "nodeLabels": {"gpu": "h100"}}]}));
    let listing = |flavor| build::queue("ml", "default", json!({"pool": "b", "flavors": [{"name": flavor}]}));
    assert_says(
        check(json!([child("a", "b"), child("b", "a")]).to_string()).failure(2),
        &["a -> b -> a", "spec.parent"],
    );
    let unknown = check(json!([listing("h200"), child("b", "a"), with_h100]).to_string());
    assert_says(unknown.failure(2), &["no flavor \"h200\"", "one of: h100"]);
    assert_eq!(check(json!([listing("h100"), child("b", "a"), with_h100]).to_string()).code, 0);
    assert_eq!(
        check(json!([listing("h200"), child("b", "a")]).to_string()).code,
        0,
        "the parent may be in the cluster"
    );
}
