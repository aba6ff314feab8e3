//! The three ways to get a certificate, and checking the caller's.

use std::{env, fs, os::unix::fs::symlink, path::Path};

use lab::{
    Lab, Launch, NAMESPACE, NodeSpec, Replica, build, json,
    pki::{self, Authority, Pair},
};

use super::{
    bundles, lab_with_a_node, set_bundles, under_steady_creates,
    wire::{REVIEW, Wire},
};

const EXPIRY: &str = "stallgate_certificate_expiry_timestamp_seconds";
/// The lab reaches stallgate by address, where a cluster would use only the first name.
const NAMES: [&str; 2] = ["stallgate.stallgate-system.svc", "127.0.0.1"];

#[test]
fn self_managed_replicas_share_one_pair_and_restore_the_bundle() {
    let lab = lab_with_a_node();
    // Both find no Secret, and race to make it.
    let replicas = [(); 2].map(|()| lab.spawn_replica(&Launch::default()));
    replicas.iter().for_each(|replica| lab.wait_until_ready(replica));
    lab.wait_for_webhooks();
    let ca = lab.stallgate_ca();
    let served = |replica: &Replica| Wire::open(replica.port, &pki::client_config(&ca, None)).unwrap().certificate();
    assert_eq!(served(&replicas[0]), served(&replicas[1]));
    assert!(replicas[0].metric(EXPIRY, &[]) > jiff::Timestamp::now().as_second() as f64 + 86_400.0);
    let injected = || bundles(&lab).iter().all(|bundle| *bundle == ca);

    let shipped = Lab::manifest("manifests/install.yaml");
    assert!(!shipped.iter().any(|object| object["kind"] == "Secret" || object.to_string().contains("caBundle\":")));
    under_steady_creates(&lab, || {
        lab.install();
        lab.assert_stays("applying the install again leaves the bundles", 1, injected);
    });

    set_bundles(&lab, "");
    lab.wait_until("the blanked bundles are restored", 30, injected);
    assert_eq!(lab.stallgate_ca(), ca, "restoring made a new CA");

    lab.api.delete("Secret", NAMESPACE, "stallgate-tls").ok();
    lab.wait_until("the deleted Secret is back", 30, || lab.api.get("Secret", NAMESPACE, "stallgate-tls").is_ok());
    lab.wait_until("both replicas serve what the bundles verify", 30, || {
        let verifies = |bundle: &String| {
            replicas.iter().all(|replica| Wire::open(replica.port, &pki::client_config(bundle, None)).is_ok())
        };
        bundles(&lab).iter().all(verifies)
    });
}

/// Updates a Secret volume as a kubelet does: the files are links through `..data`, which is swapped by a rename.
fn mount(volume: &Path, version: &str, pair: &Pair) {
    fs::create_dir_all(volume.join(version)).unwrap();
    symlink(version, volume.join("..data_tmp")).unwrap();
    for (name, pem) in [("tls.crt", &pair.cert), ("tls.key", &pair.key)] {
        fs::write(volume.join(version).join(name), pem).unwrap();
        if !volume.join(name).is_symlink() {
            symlink(format!("..data/{name}"), volume.join(name)).unwrap();
        }
    }
    fs::rename(volume.join("..data_tmp"), volume.join("..data")).unwrap();
}

#[test]
fn a_pair_from_cert_manager_is_reloaded_and_a_bad_one_is_not() {
    let lab = Lab::start(crate::options());
    lab.add_node(NodeSpec::new("node"));
    let mut objects = Lab::manifest("certs/install-cert-manager.yaml");
    objects.retain(|object| object["kind"] != "Deployment");
    if let Some(folder) = env::var_os("CERT_MANAGER_CRDS") {
        for kind in ["certificates", "issuers"] {
            let file = Path::new(&folder).join(format!("cert-manager.io_{kind}.yaml"));
            lab.install_objects(Lab::manifest(file.to_str().unwrap()));
        }
    } else {
        lab::notice("SKIPPED validating the Issuers and Certificates: CERT_MANAGER_CRDS is not set");
        objects.retain(|object| object["apiVersion"] != "cert-manager.io/v1");
    }
    lab.install_objects(objects);

    let (authority, volume) = (Authority::new("stallgate-ca"), lab.dir().join("tls"));
    let [first, renewed, later] = [2090, 2091, 2092].map(|year| authority.issue_until(&NAMES, year));
    mount(&volume, "..first", &first);
    set_bundles(&lab, &authority.pem);
    let replica = lab.start_stallgate(&["--tls-cert=tls/tls.crt", "--tls-key=tls/tls.key"]);
    let tls = pki::client_config(&authority.pem, None);
    let serves =
        |pair: &Pair| Wire::open(replica.port, &tls).unwrap().certificate() == pki::certificates(&pair.cert)[0];
    let expires = |year: &str| {
        let when: jiff::Timestamp = format!("{year}-01-01T00:00:00Z").parse().unwrap();
        replica.metric(EXPIRY, &[]) == when.as_second() as f64
    };
    assert!(serves(&first) && expires("2090"));

    under_steady_creates(&lab, || {
        mount(&volume, "..renewed", &renewed);
        lab.wait_until("the renewed pair is served", 30, || serves(&renewed) && expires("2091"));
        for (case, bad) in [
            ("mismatched", Pair { cert: later.cert.clone(), key: first.key.clone() }),
            ("truncated", Pair { cert: later.cert[..200].into(), key: later.key.clone() }),
        ] {
            mount(&volume, case, &bad);
            lab.assert_stays(&format!("a {case} pair is ignored"), 3, || serves(&renewed) && expires("2091"));
        }
        assert!(replica.log().contains("tls.crt"), "the log does not name the bad file");
        mount(&volume, "..later", &later);
        lab.wait_until("a good pair is served after the bad ones", 30, || serves(&later));
    });
    assert_eq!(lab.api.get("Secret", NAMESPACE, "stallgate-tls").code, 404);
    assert!(bundles(&lab).iter().all(|bundle| *bundle == authority.pem));
}

#[test]
fn with_ones_own_files_and_a_client_ca_only_the_api_server_gets_in() {
    let (dir, callers, authority) = (tempfile::tempdir().unwrap(), Authority::new("callers"), Authority::new("own"));
    let write = |name: &str, content: &str| {
        fs::write(dir.path().join(name), content).unwrap();
        dir.path().join(name).display().to_string()
    };
    let caller = callers.issue(&["kube-apiserver"]);
    let user = json!({"client-certificate": write("caller.crt", &caller.cert), "client-key": write("caller.key", &caller.key)});
    let users = json!({"apiVersion": "v1", "kind": "Config", "users": [{"name": "*", "user": user}]});
    let webhooks = json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "WebhookAdmissionConfiguration",
        "kubeConfigFile": write("users.json", &users.to_string())});
    let plugins = ["Mutating", "Validating"]
        .map(|phase| json!({"name": format!("{phase}AdmissionWebhook"), "configuration": webhooks}));
    let admission =
        json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "AdmissionConfiguration", "plugins": plugins});
    let flag = format!("--admission-control-config-file={}", write("admission.json", &admission.to_string()));
    let lab = Lab::start(lab::Options { api_server_flags: vec![flag], ..crate::options() });
    lab.add_node(NodeSpec::new("node"));
    lab.install();
    set_bundles(&lab, &authority.pem);

    let (pair, other) = (authority.issue(&NAMES), authority.issue(&NAMES));
    let (cert, client_ca) = (write("tls.crt", &pair.cert), write("callers.crt", &callers.pem));
    let launch =
        Launch::new(&["--tls-cert", &cert, "--tls-key", &write("tls.key", &other.key), "--client-ca", &client_ca]);
    let mismatched = lab.spawn_replica(&launch);
    assert!(!lab.wait_for("it exits, with no good pair to fall back on", 30, || mismatched.exit_status()).success());
    assert!(mismatched.log().contains("tls.key"), "{}", mismatched.log());

    write("tls.key", &pair.key);
    let replica = lab.launch(&launch);
    lab.enabled_namespace("team");
    lab.place(&build::pod("team", "admitted", "1"));
    let answered = |identity: Option<&Pair>| {
        let wire = Wire::open(replica.port, &pki::client_config(&authority.pem, identity));
        wire.and_then(|mut wire| wire.post(REVIEW.as_bytes())).is_ok_and(|answer| answer.code == 200)
    };
    assert!(answered(Some(&caller)));
    assert!(!answered(None), "a caller with no certificate was answered");
    assert!(!answered(Some(&other)), "a caller with another CA's certificate was answered");

    write("callers.crt", &authority.pem);
    lab.wait_until("the client CA is read again", 30, || answered(Some(&other)) && !answered(Some(&caller)));
}
