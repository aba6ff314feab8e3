//! The self-managed CA and serving pair, and when each is renewed.
//!
//! A new CA is trusted beside the old for a while before it signs anything, and the old stays trusted until it expires. So there
//! is no moment at which a replica serves a certificate that a caller rejects.

use std::{collections::BTreeMap, time::Duration};

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use time::OffsetDateTime;

use super::tls::certified;
use crate::api::{names, time::Moment};

/// The Secret's keys. Its values are PEM.
pub type Material = BTreeMap<String, String>;

/// Every trusted CA. The one that signs comes first.
pub const BUNDLE: &str = "ca.crt";
const CA_KEY: &str = "ca.key";
pub const CERT: &str = "tls.crt";
pub const KEY: &str = "tls.key";
const NEXT_CERT: &str = "next.crt";
const NEXT_KEY: &str = "next.key";

const DAY: Duration = Duration::from_secs(24 * 3600);
/// Certificates are dated this far back, for callers whose clocks are behind.
const SKEW: Duration = Duration::from_secs(3600);
const PEM_END: &str = "-----END CERTIFICATE-----";

pub struct Validity {
    issued: Moment,
    pub until: Moment,
    subject: String,
    issuer: String,
}

impl Validity {
    pub fn of(der: &CertificateDer<'_>) -> Option<Self> {
        let (_, parsed) = x509_parser::parse_x509_certificate(der).ok()?;
        let at = |seconds: i64| Moment::default() + Duration::from_secs(u64::try_from(seconds).unwrap_or(0));
        let (from, until) = (at(parsed.validity().not_before.timestamp()), at(parsed.validity().not_after.timestamp()));
        Some(Self {
            issued: from + SKEW,
            until,
            subject: parsed.subject().to_string(),
            issuer: parsed.issuer().to_string(),
        })
    }

    fn of_pem(pem: &str) -> Option<Self> {
        Self::of(&CertificateDer::from_pem_slice(pem.as_bytes()).ok()?)
    }

    fn has_lived(&self, fraction: f64, now: Moment) -> bool {
        now >= self.issued + self.until.since(self.issued).mul_f64(fraction)
    }
}

#[derive(Clone)]
struct Pair {
    cert: String,
    key: String,
}

pub struct Authority {
    pub namespace: String,
    pub lifetime: Duration,
}

impl Authority {
    /// What the Secret should hold now. `injected` says that the webhooks carry the stored bundle.
    pub fn renew(&self, stored: &Material, injected: bool, now: Moment) -> Result<Material, rcgen::Error> {
        let get = |key: &str| stored.get(key).map_or("", String::as_str);
        let trusted = get(BUNDLE).split_inclusive(PEM_END).map(|pem| format!("{}\n", pem.trim()));
        let trusted: Vec<_> =
            trusted.filter(|pem| Validity::of_pem(pem).is_some_and(|valid| valid.until > now)).collect();
        let pair = |cert: &str, key: &str| {
            certified(cert.as_bytes(), get(key).as_bytes()).ok()?;
            Some((
                Pair { cert: cert.into(), key: get(key).into() },
                Validity::of_pem(cert).filter(|valid| valid.until > now)?,
            ))
        };

        let mut next = pair(get(NEXT_CERT), NEXT_KEY);
        let mut ca = trusted.iter().find_map(|cert| pair(cert, CA_KEY));
        let overlap = (self.lifetime / 10).min(30 * DAY);
        if ca.is_none() || (injected && next.as_ref().is_some_and(|(_, valid)| now >= valid.issued + overlap)) {
            ca = next.take();
        }
        let (ca, validity) = ca.map_or_else(|| self.issue(None, now), Ok)?;
        if next.is_none() && validity.has_lived(2.0 / 3.0, now) {
            next = Some(self.issue(None, now)?);
        }
        // One that ends with its CA cannot be bettered until that is replaced.
        let good = |(_, valid): &(Pair, Validity)| {
            valid.issuer == validity.subject && (!valid.has_lived(0.5, now) || valid.until >= validity.until)
        };
        let (leaf, _) =
            pair(get(CERT), KEY).filter(good).map_or_else(|| self.issue(Some((&ca, validity.until)), now), Ok)?;

        let mut bundle = vec![ca.cert];
        for cert in next.iter().map(|(next, _)| &next.cert).chain(&trusted) {
            bundle.extend((!bundle.contains(cert)).then(|| cert.clone()));
        }
        let next = next.into_iter().flat_map(|(next, _)| [(NEXT_CERT, next.cert), (NEXT_KEY, next.key)]);
        let all =
            [(BUNDLE, bundle.concat()), (CA_KEY, ca.key), (CERT, leaf.cert), (KEY, leaf.key)].into_iter().chain(next);
        Ok(all.map(|(key, pem)| (key.to_owned(), pem)).collect())
    }

    /// A CA, or with a signer and its end, a serving pair.
    fn issue(&self, signer: Option<(&Pair, Moment)>, now: Moment) -> Result<(Pair, Validity), rcgen::Error> {
        let time = |moment: Moment, back: Duration| {
            OffsetDateTime::from_unix_timestamp(moment.unix_seconds())
                .map(|time| time - back)
                .map_err(|_| rcgen::Error::Time)
        };
        let service = format!("{}.{}.svc", names::INSTALL, self.namespace);
        let (key, mut params) = (KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?, CertificateParams::default());
        let cert = match signer {
            None => {
                let id = crate::api::fingerprint(key.public_key_raw());
                params.distinguished_name.push(DnType::CommonName, format!("stallgate CA {id:016x}"));
                params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
                params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
                (params.not_before, params.not_after) = (time(now, SKEW)?, time(now + self.lifetime, Duration::ZERO)?);
                params.self_signed(&key)?
            }
            Some((ca, ca_until)) => {
                // The loopback names are for a port-forward, and for running outside the cluster.
                params = CertificateParams::new([
                    format!("{service}.cluster.local"),
                    service,
                    "localhost".into(),
                    "127.0.0.1".into(),
                ])?;
                params.distinguished_name.push(DnType::CommonName, names::INSTALL);
                params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
                params.use_authority_key_identifier_extension = true;
                let until = ca_until.min(now + (self.lifetime / 2).min(365 * DAY));
                (params.not_before, params.not_after) = (time(now, SKEW)?, time(until, Duration::ZERO)?);
                params.signed_by(&key, &Issuer::from_ca_cert_pem(&ca.cert, KeyPair::from_pem(&ca.key)?)?)?
            }
        };
        let validity = Validity::of(cert.der()).ok_or(rcgen::Error::CouldNotParseCertificate)?;
        Ok((Pair { cert: cert.pem(), key: key.serialize_pem() }, validity))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rustls::{
        RootCertStore,
        client::{WebPkiServerVerifier, danger::ServerCertVerifier},
        pki_types::UnixTime,
    };

    use super::*;

    fn trusts(bundle: &Material, leaf: &Material, now: Moment) -> bool {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(bundle[BUNDLE].as_bytes()).flatten());
        let (leaf, name) =
            (CertificateDer::from_pem_slice(leaf[CERT].as_bytes()).unwrap(), "stallgate.ns.svc".try_into().unwrap());
        let now = UnixTime::since_unix_epoch(now.since(Moment::default()));
        WebPkiServerVerifier::builder_with_provider(roots.into(), crate::cluster::crypto::provider())
            .build()
            .unwrap()
            .verify_server_cert(&leaf, &[], &name, &[], now)
            .is_ok()
    }

    fn start() -> (Authority, Moment, Material) {
        let (authority, now) =
            (Authority { namespace: "ns".into(), lifetime: 3650 * DAY }, Moment::default() + 20_000 * DAY);
        let first = authority.renew(&Material::new(), false, now).unwrap();
        (authority, now, first)
    }

    #[test]
    fn a_replica_or_a_caller_that_is_one_step_behind_never_fails() {
        let (authority, mut now, mut stored) = start();
        let mut signers = BTreeSet::new();
        for _ in 0..400 {
            now = now + 20 * DAY;
            let renewed = authority.renew(&stored, true, now).unwrap();
            assert!(
                trusts(&renewed, &renewed, now) && trusts(&stored, &renewed, now) && trusts(&renewed, &stored, now),
                "{now}"
            );
            assert!(authority.renew(&renewed, true, now).unwrap() == renewed, "it must come to rest at {now}");
            assert!(renewed[BUNDLE].matches(PEM_END).count() <= 3);
            signers.insert(renewed[CA_KEY].clone());
            stored = renewed;
        }
        assert_eq!(signers.len(), 4, "22 years see the first CA and three more");
    }

    #[test]
    fn a_ca_that_was_never_injected_does_not_sign() {
        let (authority, now, first) = start();
        let waiting = authority.renew(&first, false, now + 2500 * DAY).unwrap();
        assert!(waiting.contains_key(NEXT_KEY));
        assert!(authority.renew(&waiting, false, now + 2600 * DAY).unwrap()[CA_KEY] == first[CA_KEY]);
    }

    #[test]
    fn a_damaged_pair_is_replaced_under_the_same_ca() {
        let (authority, now, mut stored) = start();
        stored.insert(KEY.into(), stored[CA_KEY].clone());
        let mended = authority.renew(&stored, true, now).unwrap();
        assert!(mended[BUNDLE] == stored[BUNDLE] && certified(mended[CERT].as_bytes(), mended[KEY].as_bytes()).is_ok());
    }
}
