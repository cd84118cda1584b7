//! The cluster's CA, and the one certificate that it signs for every server.

use std::{collections::BTreeSet, fmt, net::IpAddr, str::FromStr, time::Duration};

use anyhow::{Context, ensure};
use drayman_events::{Span, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
    SerialNumber,
};
use serde::{Deserialize, Serialize};

/// In every certificate. Drayman's processes check for it, so they may reach NATS by any address.
pub const SERVER_NAME: &str = "server.drayman";
const ALWAYS_COVERED: [&str; 4] = [SERVER_NAME, "localhost", "127.0.0.1", "::1"];
/// Apple's clients refuse a certificate for more than 825 days.
pub const DEFAULT_DAYS: u16 = 730;
/// Every node's file holds the CA, so a new one means enrolling them all again.
const CA_DAYS: u32 = 20 * 365;
const DAY: Duration = Duration::from_secs(24 * 3600);

/// A DNS name, which may begin with `*.`, or an IP address.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Host(String);

impl FromStr for Host {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        if let Ok(ip) = text.parse::<IpAddr>() {
            return Ok(Self(ip.to_string()));
        }
        let is_letter = |letter: u8| letter.is_ascii_alphanumeric() || b"-_".contains(&letter);
        let is_label = |label: &str| (1..=63).contains(&label.len()) && label.bytes().all(is_letter);
        let is_name = text.len() <= 253 && text.strip_prefix("*.").unwrap_or(text).split('.').all(is_label);
        ensure!(is_name, "write a host's name or IP address, without a port");
        Ok(Self(text.to_ascii_lowercase()))
    }
}

impl fmt::Display for Host {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}

/// What the servers' certificate is good for.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Coverage {
    pub hosts: BTreeSet<Host>,
    pub expires: Timestamp,
}

impl Coverage {
    pub(crate) fn new(hosts: impl IntoIterator<Item = Host>, days: u16, now: Timestamp) -> Self {
        let hosts = hosts.into_iter().chain(ALWAYS_COVERED.map(|host| Host(host.to_owned()))).collect();
        Self { hosts, expires: now + Span::from(DAY * days.into()) }
    }

    pub fn includes(&self, host: &str) -> bool {
        let wildcard = host.split_once('.').map(|(_, domain)| format!("*.{domain}"));
        self.hosts.iter().any(|Host(covered)| covered == host || Some(covered) == wildcard.as_ref())
    }
}

pub(crate) struct Ca {
    key: KeyPair,
    params: CertificateParams,
}

impl Ca {
    /// `account` tells one cluster's CA from another's. With the same key, it gives the same issuer again.
    pub fn new(key_pem: &str, account: &str) -> anyhow::Result<Self> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, format!("Drayman CA {account:.12}"));
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        Ok(Self { key: KeyPair::from_pem(key_pem).context("the CA's key is damaged")?, params })
    }

    pub fn own_certificate(&self, now: Timestamp) -> anyhow::Result<String> {
        let params = valid(self.params.clone(), now, now + Span::from(DAY * CA_DAYS));
        Ok(params.self_signed(&self.key)?.pem())
    }

    pub fn certify(&self, key_pem: &str, coverage: &Coverage, now: Timestamp) -> anyhow::Result<String> {
        let mut params = CertificateParams::new(coverage.hosts.iter().map(Host::to_string).collect::<Vec<_>>())?;
        params.distinguished_name.push(DnType::CommonName, SERVER_NAME);
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        // On a route, each server is also the other's client.
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        params.use_authority_key_identifier_extension = true;
        // The default comes from the key, which a renewal keeps, and Firefox refuses a number that it has seen before.
        params.serial_number = Some(SerialNumber::from(since_1970(now).as_micros() as u64));
        let key = KeyPair::from_pem(key_pem).context("the servers' key is damaged")?;
        let issuer = Issuer::from_params(&self.params, &self.key);
        Ok(valid(params, now, coverage.expires).signed_by(&key, &issuer)?.pem())
    }
}

pub(crate) fn new_key_pem() -> anyhow::Result<String> {
    Ok(KeyPair::generate()?.serialize_pem())
}

pub(crate) fn since_1970(time: Timestamp) -> Duration {
    time.since(Timestamp::default()).into()
}

/// From a day ago, for hosts whose clocks are behind.
fn valid(mut params: CertificateParams, now: Timestamp, until: Timestamp) -> CertificateParams {
    let date = |time| rcgen::date_time_ymd(1970, 1, 1) + Duration::from_secs(since_1970(time).as_secs());
    (params.not_before, params.not_after) = (date(now) - DAY, date(until));
    params
}
