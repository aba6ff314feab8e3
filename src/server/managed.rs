//! Keeps the self-managed certificates in their Secret, and their CA in the webhook configurations.
//!
//! Every replica does this. Writes are compare-and-swap, so they agree on one CA without a leader.

use std::{sync::Arc, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use serde_json::Value;

use super::{
    authority::{Authority, BUNDLE, CERT, KEY, Material},
    tls::Identity,
};
use crate::{
    api::{failure::Failure, names, patch::Patch, verb::Verb},
    cluster::{api::Api, now},
    engine::request::TIMEOUT,
};

const CHECK_EVERY: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_millis(250);

struct Keeper {
    api: Api,
    authority: Authority,
    /// What we serve from. If the Secret is deleted or emptied, this goes back into it.
    last: Material,
    injected: bool,
}

pub async fn run(api: Api, identity: Arc<Identity>, namespace: String, lifetime: Duration) {
    let mut keeper =
        Keeper { api, authority: Authority { namespace, lifetime }, last: Material::new(), injected: false };
    let mut failures = 0u32;
    loop {
        let outcome = keeper.check(&identity).await;
        failures = if outcome.is_ok() { 0 } else { failures.saturating_add(1) };
        let pause = match outcome {
            Ok(()) => CHECK_EVERY.min(lifetime / 50).max(RETRY),
            // Another replica wrote first. If it goes on, it is an admission policy's refusal, which has the same status.
            Err(error)
                if failures < 3
                    && error.downcast_ref::<Failure>().is_some_and(|failure| failure.is(409) || failure.is(422)) =>
            {
                RETRY
            }
            Err(error) => {
                tracing::warn!(error = format!("{error:#}"), "cannot keep the certificates; trying again");
                CHECK_EVERY / 3
            }
        };
        tokio::time::sleep(pause).await;
    }
}

impl Keeper {
    async fn check(&mut self, identity: &Identity) -> anyhow::Result<()> {
        let collection = format!("/api/v1/namespaces/{}/secrets", self.authority.namespace);
        let path = format!("{collection}/{}", names::TLS_SECRET);
        let found: Option<Secret> = self.api.find(&path, TIMEOUT).await?;
        let (verb, path) = if found.is_some() { (Verb::Update, path) } else { (Verb::Create, collection) };
        let mut secret = found.unwrap_or_default();
        let text = |(key, value): (String, ByteString)| (key, String::from_utf8_lossy(&value.0).into_owned());
        let stored: Material = secret.data.take().into_iter().flatten().map(text).collect();

        let from = if stored.get(BUNDLE).is_none_or(String::is_empty) { &self.last } else { &stored };
        let wanted = self.authority.renew(from, self.injected && self.last.get(BUNDLE) == from.get(BUNDLE), now())?;
        if wanted != stored {
            secret.metadata.name = Some(names::TLS_SECRET.into());
            secret.data =
                Some(wanted.iter().map(|(key, pem)| (key.clone(), ByteString(pem.clone().into_bytes()))).collect());
            self.api.send(verb, &path, &secret, TIMEOUT).await?;
        }
        // Callers learn to trust a certificate before they are shown it.
        let injected = self.inject(&wanted[BUNDLE]).await;
        self.injected = injected.is_ok();
        if self.injected || identity.expiry().is_some() {
            identity.serve(wanted[CERT].as_bytes(), wanted[KEY].as_bytes())?;
        }
        self.last = wanted;
        Ok(injected?)
    }

    async fn inject(&self, bundle: &str) -> Result<(), Failure> {
        let bundle = STANDARD.encode(bundle);
        for kind in ["mutating", "validating"] {
            let path = format!("/apis/admissionregistration.k8s.io/v1/{kind}webhookconfigurations/{}", names::INSTALL);
            let configuration: Value = self.api.find(&path, TIMEOUT).await?.unwrap_or_default();
            let mut patch = Patch::default();
            for (index, webhook) in configuration["webhooks"].as_array().into_iter().flatten().enumerate() {
                if webhook["clientConfig"]["caBundle"] != bundle {
                    patch.test(format!("/webhooks/{index}/name"), webhook["name"].clone());
                    patch.add(format!("/webhooks/{index}/clientConfig/caBundle"), &*bundle);
                }
            }
            if !patch.is_empty() {
                self.api.send(Verb::JsonPatch, &path, &patch, TIMEOUT).await?;
                tracing::info!(kind, "injected the CA bundle");
            }
        }
        Ok(())
    }
}
