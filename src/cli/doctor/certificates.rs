//! The certificate that the replicas serve, and the CAs that the API server checks it against.

use std::path::Path;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;
use x509_parser::pem::Pem;

use super::{Finding, Findings, Level, finding, ok, problem, see_the_pods};
use crate::{
    api::names,
    cli::shared::{
        connection::{CORE, Connection, Failure, escape, path, unless},
        installed::{self, WEBHOOKS},
        json::{each, text},
    },
    cluster::now,
};

const SERVING: &str = "the serving certificate";

pub async fn check(cluster: &Connection, home: &str) -> Findings {
    let fix = format!(
        "a running replica renews its own: {}; with cert-manager or your own files, renew those",
        see_the_pods(home)
    );
    let mut bundles = Vec::new();
    for plural in WEBHOOKS {
        let configuration = unless(&[404], cluster.get(&installed::webhook(plural)).await)?.unwrap_or_default();
        bundles.extend(each(&configuration["webhooks"]).map(|webhook| webhook["clientConfig"]["caBundle"].clone()));
    }
    bundles.dedup();
    // During a rotation a bundle holds the old CA too, so the one that lasts longest counts.
    let judge = |bundle| validity("the webhooks' caBundle", lives(bundle).into_iter().max(), &fix);
    let mut found: Vec<_> = bundles.iter().map(judge).collect();
    found.push(match serving(cluster, home, &fix).await {
        Err(failure) if failure.is(403) => not_read(&failure.to_string()),
        outcome => outcome?,
    });
    Ok(found)
}

fn not_read(why: &str) -> Finding {
    finding(Level::Skipped, format!("{SERVING} was not read: {why}"), "")
}

async fn serving(cluster: &Connection, home: &str, fix: &str) -> Result<Finding, Failure> {
    let deployment = format!("{}/{}", path("apps/v1", Some(home), "deployments"), names::INSTALL);
    let deployment = unless(&[404], cluster.get(&deployment).await)?.unwrap_or_default();
    let Some((name, key)) = source(&deployment["spec"]["template"]["spec"]) else {
        return Ok(not_read("--tls-cert names a file that is not from a Secret"));
    };
    let secret = format!("{}/{}", path(CORE, Some(home), "secrets"), escape(name));
    Ok(match unless(&[404], cluster.get(&secret).await)? {
        // The rest of a chain are its issuers, which outlast it.
        Some(secret) => validity(SERVING, lives(&secret["data"][key]).first().copied(), fix),
        None if deployment.is_null() => not_read(&format!("{home} has neither the Deployment nor the Secret {name}")),
        None => problem(format!("{SERVING} is missing: there is no Secret {home}/{name}"), fix),
    })
}

/// The Secret from which a pod with this spec serves, and the certificate's key in it.
fn source(pod: &Value) -> Option<(&str, &str)> {
    let Some((container, file)) = each(&pod["containers"]).find_map(|it| Some((it, Path::new(tls_cert(it)?)))) else {
        return Some((names::TLS_SECRET, "tls.crt"));
    };
    let is_its_folder = |mount: &&Value| file.parent() == Some(Path::new(text(&mount["mountPath"])));
    let mount = each(&container["volumeMounts"]).find(is_its_folder)?;
    let secret = &each(&pod["volumes"]).find(|volume| volume["name"] == mount["name"])?["secret"];
    let name = file.file_name()?.to_str()?;
    let key = each(&secret["items"]).find(|item| item["path"] == name).map_or(name, |item| text(&item["key"]));
    Some((secret["secretName"].as_str()?, key))
}

fn tls_cert(container: &Value) -> Option<&str> {
    let mut words = each(&container["args"]).flat_map(|arg| text(arg).splitn(2, '='));
    let variable = || each(&container["env"]).find(|variable| variable["name"] == "STALLGATE_TLS_CERT");
    words.find(|word| *word == "--tls-cert").and_then(|_| words.next()).or_else(|| Some(text(&variable()?["value"])))
}

/// The end and the start of each certificate, in Unix seconds.
fn lives(encoded: &Value) -> Vec<(i64, i64)> {
    let pem = BASE64_STANDARD.decode(text(encoded)).unwrap_or_default();
    let life = |pem: Pem| {
        let validity = pem.parse_x509().ok()?.validity().clone();
        Some((validity.not_after.timestamp(), validity.not_before.timestamp()))
    };
    Pem::iter_from_buffer(&pem).map_while(Result::ok).filter_map(life).collect()
}

fn validity(what: &str, life: Option<(i64, i64)>, fix: &str) -> Finding {
    let Some((end, start)) = life else { return problem(format!("{what} holds no certificate"), fix) };
    let (left, date) = (end - now().unix_seconds(), jiff::Timestamp::from_second(end).unwrap_or(jiff::Timestamp::MAX));
    match left {
        ..=0 => problem(format!("{what} expired at {date}"), fix),
        // stallgate and cert-manager renew with a third or more left, so by now a renewal has been missed.
        _ if left < (end - start) / 10 => finding(Level::Warning, format!("{what} expires soon, at {date}"), fix),
        _ => ok(format!("{what} is valid until {date}")),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::source;

    #[test]
    fn the_secret_is_the_one_that_the_deployment_serves_from() {
        for (install, secret) in
            [("manifests/install.yaml", "stallgate-tls"), ("certs/install-cert-manager.yaml", "stallgate-serving")]
        {
            let deployment = lab::Lab::manifest(install).into_iter().find(|it| it["kind"] == "Deployment").unwrap();
            assert_eq!(source(&deployment["spec"]["template"]["spec"]), Some((secret, "tls.crt")));
        }
        let renamed = json!({"secretName": "mine", "items": [{"key": "chain", "path": "a.pem"}]});
        for (args, env, wanted) in [
            (json!(["serve", "--tls-cert", "/own/a.pem"]), json!([]), Some(("mine", "chain"))),
            (json!(["serve"]), json!([{"name": "STALLGATE_TLS_CERT", "value": "/own/b"}]), Some(("mine", "b"))),
            (json!(["serve", "--tls-cert=/elsewhere/a.pem"]), json!([]), None),
        ] {
            let container = json!({"args": args, "env": env, "volumeMounts": [{"name": "v", "mountPath": "/own/"}]});
            let pod = json!({"containers": [container], "volumes": [{"name": "v", "secret": renamed}]});
            assert_eq!(source(&pod), wanted, "{pod}");
        }
    }
}
