//! Restarts and a change of CA drop nothing.

use std::time::{Duration, Instant};

use lab::{Launch, pki};

use super::{bundles, lab_with_a_node, under_steady_creates, wire::Wire};

const CA_LIFETIME: Duration = Duration::from_secs(45);

#[test]
fn no_call_fails_through_five_rolling_restarts_and_a_new_ca() {
    let lab = lab_with_a_node();
    let launch = Launch::new(&["--shutdown-delay=2s", &format!("--ca-lifetime={}s", CA_LIFETIME.as_secs())]);
    let mut replicas = [lab.launch(&launch), lab.launch(&launch)];
    let (first_ca, began) = (pki::certificates(&lab.stallgate_ca()).remove(0), Instant::now());

    // The API server keeps its connections, which would hide a certificate that its bundle does not verify.
    let handshake = |_| {
        let mut bundles = bundles(&lab);
        bundles.dedup();
        for bundle in bundles {
            Wire::open(lab.service_port(), &pki::client_config(&bundle, None)).expect("a verified handshake").review();
        }
    };
    let restarts = || {
        for _ in 0..5 {
            for old in &mut replicas {
                let new = lab.spawn_replica(&launch);
                lab.wait_until_ready(&new);
                lab.stop(&std::mem::replace(old, new));
            }
        }
        lab.wait_until("the first CA has expired and left the bundles", 120, || {
            let holds_it = |bundle: &String| pki::certificates(bundle).contains(&first_ca);
            began.elapsed() > CA_LIFETIME && !bundles(&lab).iter().any(holds_it)
        });
    };
    let mut created = 0;
    let handshakes =
        lab.meanwhile(Duration::from_millis(200), handshake, || created = under_steady_creates(&lab, restarts));
    lab::notice(&format!("{created} creates and {handshakes} new connections through 10 restarts and a new CA"));
    lab.wait_until("every pod has run", 60, || lab.pods.count("steady", |pod| pod.phase == "Succeeded") == created);
}

#[test]
fn a_stopping_replica_asks_its_kept_connections_to_go_elsewhere() {
    let lab = lab_with_a_node();
    let replica = lab.start_stallgate(&["--shutdown-delay=5s"]);
    let mut tls = (*pki::client_config(&lab.stallgate_ca(), None)).clone();
    tls.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    let tls = tls.into();
    let mut kept: Vec<_> = (0..100).map(|_| Wire::open(replica.port, &tls).unwrap()).collect();
    for wire in &mut kept {
        assert_eq!(wire.0.conn.alpn_protocol(), Some(&b"http/1.1"[..]), "HTTP/2 would pin all calls to one replica");
        assert!(!wire.review().head.contains("connection: close"));
    }

    replica.terminate();
    lab.wait_until("it is no longer ready", 5, || replica.status.get("/readyz").code == 503);
    kept.push(Wire::open(replica.port, &tls).expect("it still accepts while endpoints update"));
    for wire in &mut kept {
        assert!(wire.review().head.contains("connection: close"));
    }
    assert!(lab.wait_for("it exits", 30, || replica.exit_status()).success());
}
