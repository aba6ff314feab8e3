//! OPA as a webhook, with `policy.rego`.

use std::{fs, net::TcpStream, path::PathBuf, process::Command};

use anyhow::{Context, Result};
use lab::programs::{find, from_conda_forge};
use serde_json::Value;

use crate::measure::{
    load::Endpoint,
    process::{Process, free_address},
    tls::Certificates,
};

/// The API that answers with a rule's value alone, as a webhook must.
pub const PREFIX: &str = "/v0/data/stallgate";
const VERSION: &str = "1.17.0";

/// `state` becomes the policy's `data`.
pub fn start(certificates: &Certificates, state: &Value) -> Result<(Process, Endpoint)> {
    let (address, dir) = (free_address()?, certificates.dir.path());
    fs::write(dir.join("policy.rego"), include_str!("policy.rego"))?;
    fs::write(dir.join("data.json"), state.to_string())?;
    let mut command = Command::new(program()?);
    command.current_dir(dir).args(["run", "--server", "--addr", &format!("https://{address}")]);
    command.arg("--tls-cert-file").arg(&certificates.cert).arg("--tls-private-key-file").arg(&certificates.key);
    // At its default level OPA logs every request, which stallgate does not.
    command.args(["--log-level=error", "--optimize-store-for-read-speed", "--skip-version-check"]);
    let mut process = Process::start(command.args(["policy.rego", "data.json"]))?;
    process.until("OPA to listen", || Ok(TcpStream::connect(address).is_ok()))?;
    let endpoint = Endpoint::new(address.port(), &certificates.ca, process.meter());
    Ok((process, endpoint))
}

/// The first line of `opa version`, for the report: one on PATH may be of any release.
pub fn version() -> Result<String> {
    let output = Command::new(program()?).arg("version").output()?;
    Ok(String::from_utf8_lossy(&output.stdout).lines().next().unwrap_or_default().replace("Version:", "OPA"))
}

fn program() -> Result<PathBuf> {
    let prefix = lab::repository().join(format!("target/opa-{VERSION}"));
    let installed = prefix.join("bin/opa");
    match find("opa") {
        Some(program) => Ok(program),
        None if installed.exists() => Ok(installed),
        None => {
            eprintln!("installing OPA {VERSION} into {}", prefix.display());
            from_conda_forge(&prefix, &[&format!("opa={VERSION}")]).context("cannot install OPA; put opa on PATH")?;
            Ok(installed)
        }
    }
}
