//! Finds the control plane's programs, or installs pinned versions into `target/`.

use std::{
    env,
    fs::{self, File},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, bail, ensure};

use crate::lab::{notice, repository};

const KUBERNETES: &str = "1.34.3";
const ETCD: &str = "3.4.16";
const KUBERNETES_PROGRAMS: [&str; 4] = ["kube-apiserver", "kube-scheduler", "kube-controller-manager", "kubectl"];

/// Looks in `KUBEBUILDER_ASSETS`, then on PATH.
pub fn find(name: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let dirs = env::var_os("KUBEBUILDER_ASSETS").map(PathBuf::from).into_iter().chain(env::split_paths(&path));
    dirs.map(|dir| dir.join(name)).find(|file| file.is_file()).and_then(|file| std::path::absolute(file).ok())
}

/// etcd, kubectl or a `kube-*` server. Installs them all if this one is not found.
pub fn require(name: &str) -> PathBuf {
    find(name).unwrap_or_else(|| match installed() {
        Ok(dir) => dir.join(name),
        Err(error) => panic!(
            "{name} is not in KUBEBUILDER_ASSETS or on PATH, and installing it failed: {error:#}\n\
             Set KUBEBUILDER_ASSETS to a directory that holds etcd, {}",
            KUBERNETES_PROGRAMS.join(", ")
        ),
    })
}

/// The `N` of the control plane's version `1.N`.
pub fn minor_version() -> u32 {
    let version = run(Command::new(require("kube-apiserver")).arg("--version")).expect("kube-apiserver's version");
    version.split('.').nth(1).and_then(|minor| minor.parse().ok()).unwrap_or_else(|| panic!("not a version: {version}"))
}

fn installed() -> anyhow::Result<PathBuf> {
    let target = repository().join("target");
    let prefix = target.join(format!("kubernetes-{KUBERNETES}"));
    fs::create_dir_all(&target)?;
    // Tests start together. One installs, and the others wait here.
    let turn = File::create(target.join("kubernetes.lock"))?;
    turn.lock()?;
    let done = prefix.join("installed");
    if !done.exists() {
        notice(&format!("installing Kubernetes {KUBERNETES} and etcd {ETCD} into {}", prefix.display()));
        if prefix.exists() {
            fs::remove_dir_all(&prefix)?;
        }
        if conda().is_some() {
            let kubernetes = ["server", "client"].map(|part| format!("kubernetes-{part}={KUBERNETES}"));
            from_conda_forge(&prefix, &[&kubernetes[0], &kubernetes[1], &format!("etcd={ETCD}")])?;
        } else {
            from_releases(&prefix.join("bin"))?;
        }
        File::create(done)?;
    }
    Ok(prefix.join("bin"))
}

fn conda() -> Option<PathBuf> {
    ["micromamba", "mamba", "conda"].into_iter().find_map(find)
}

/// Installs `packages`, each as `name=version`, so that their programs are in `prefix/bin`.
pub fn from_conda_forge(prefix: &Path, packages: &[&str]) -> anyhow::Result<()> {
    let Some(manager) = conda() else { bail!("micromamba is not on PATH") };
    let create = ["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix"];
    run(Command::new(manager).args(create).arg(prefix).args(packages)).map(drop)
}

fn from_releases(bin: &Path) -> anyhow::Result<()> {
    let arch = match (env::consts::OS, env::consts::ARCH) {
        ("linux", "x86_64") => "amd64",
        ("linux", "aarch64") => "arm64",
        (os, arch) => bail!("Kubernetes publishes no servers for {os} on {arch}"),
    };
    fs::create_dir_all(bin)?;
    for name in KUBERNETES_PROGRAMS {
        let url = format!("https://dl.k8s.io/release/v{KUBERNETES}/bin/linux/{arch}/{name}");
        download(&url, &format!("{url}.sha256"), &bin.join(name))?;
        fs::set_permissions(bin.join(name), fs::Permissions::from_mode(0o755))?;
    }
    let release = format!("https://github.com/etcd-io/etcd/releases/download/v{ETCD}");
    let (folder, archive) = (format!("etcd-v{ETCD}-linux-{arch}"), bin.join("etcd.tar.gz"));
    download(&format!("{release}/{folder}.tar.gz"), &format!("{release}/SHA256SUMS"), &archive)?;
    let etcd = format!("{folder}/etcd");
    run(Command::new("tar").current_dir(bin).args(["--strip-components=1", "-xzf", "etcd.tar.gz", &etcd]))?;
    Ok(fs::remove_file(archive)?)
}

/// `checksums` holds one bare SHA-256, or lines as sha256sum writes them.
fn download(url: &str, checksums: &str, to: &Path) -> anyhow::Result<()> {
    let curl = ["--fail", "--silent", "--show-error", "--location", "--retry", "3"];
    let name = url.rsplit('/').next().unwrap_or(url);
    let published = run(Command::new("curl").args(curl).arg(checksums))?;
    let mut lines = published.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    let wanted = lines.find_map(|words| match words[..] {
        [sum] => Some(sum),
        [sum, file] if file == name => Some(sum),
        _ => None,
    });
    let wanted = wanted.with_context(|| format!("{checksums} has no checksum for {name}"))?;
    run(Command::new("curl").args(curl).arg(url).arg("--output").arg(to))?;
    let found = run(Command::new("sha256sum").arg(to))?;
    ensure!(found.split_whitespace().next() == Some(wanted), "{url} does not have its published SHA-256, {wanted}");
    Ok(())
}

fn run(command: &mut Command) -> anyhow::Result<String> {
    let output = command.output().with_context(|| format!("cannot run {:?}", command.get_program()))?;
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_download_must_have_its_published_checksum() {
        const ABC: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
        let dir = tempfile::tempdir().unwrap();
        let url = |name| format!("file://{}/{name}", dir.path().display());
        fs::write(dir.path().join("tool"), "abc").unwrap();
        for (case, checksums, accepted) in [
            ("bare", ABC.to_owned(), true),
            ("listed", format!("00  other\n{ABC}  tool\n"), true),
            ("wrong", format!("{ABC}  other\n00  tool\n"), false),
            ("missing", String::new(), false),
        ] {
            fs::write(dir.path().join("sums"), checksums).unwrap();
            assert_eq!(download(&url("tool"), &url("sums"), &dir.path().join("out")).is_ok(), accepted, "{case}");
        }
    }
}
