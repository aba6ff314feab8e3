//! The image, the krew manifest, and the manifests that `install` prints without a cluster.

use std::{fs, path::Path, process::Command};

use lab::{assert_says, documents, items, repository, succeed, text};
use serde_json::{Value, json};

use crate::{file, run};

fn script(name: &str, folder: &Path) -> Command {
    let mut command = Command::new(repository().join("packaging").join(name));
    command.current_dir(folder);
    command
}

fn sha256(path: &Path) -> String {
    succeed(Command::new("sha256sum").arg(path))[..64].to_owned()
}

/// A small C program stands in for the static binary, whose build takes minutes.
#[test]
fn the_image_is_a_valid_oci_archive_with_the_dockerfiles_settings() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, tool) = (folder.path(), |line: &str| {
        succeed(Command::new("sh").args(["-c", line]).current_dir(folder.path()));
    });
    tool("echo 'int main(void) { return 0; }' | cc -static -x c -o program -");
    for output in ["image.tar", "again.tar"] {
        succeed(script("image.sh", folder).args([
            "--binary",
            "program",
            "--tag",
            "example.com/a:1",
            "--output",
            output,
        ]));
    }
    assert_eq!(sha256(&folder.join("image.tar")), sha256(&folder.join("again.tar")));

    tool("tar -xf image.tar");
    let read = |path: &Path| serde_json::from_slice::<Value>(&fs::read(path).unwrap()).unwrap();
    let blob = |descriptor: &Value| {
        let path = folder.join("blobs").join(text(&descriptor["digest"]).replace(':', "/"));
        assert_eq!(descriptor["digest"], format!("sha256:{}", sha256(&path)));
        assert_eq!(descriptor["size"], fs::metadata(&path).unwrap().len());
        path
    };
    let entry = &read(&folder.join("index.json"))["manifests"][0];
    assert_eq!(entry["annotations"]["io.containerd.image.name"], "example.com/a:1");
    let manifest = read(&blob(entry));
    let config = read(&blob(&manifest["config"]));
    tool(&format!("gunzip < {} > layer.tar && tar -xf layer.tar", blob(&manifest["layers"][0]).display()));
    assert_eq!(config["rootfs"]["diff_ids"], json!([format!("sha256:{}", sha256(&folder.join("layer.tar")))]));

    let (settings, entrypoint) = (&config["config"], text(&config["config"]["Entrypoint"][0]));
    tool(&format!("cmp program .{entrypoint} && .{entrypoint}"));
    let ports: Vec<_> =
        settings["ExposedPorts"].as_object().unwrap().keys().map(|port| port.replace("/tcp", "")).collect();
    let (user, ports) = (text(&settings["User"]), ports.join(" "));
    let same = format!(
        "FROM scratch\nCOPY --from=build /stallgate {entrypoint}\nUSER {user}\nEXPOSE {ports}\nENTRYPOINT {}\nCMD {}\n",
        settings["Entrypoint"], settings["Cmd"]
    );
    assert!(file("Dockerfile").ends_with(&same), "the Dockerfile should end:\n{same}");

    let dynamic = script("image.sh", folder).args(["--binary", env!("CARGO_BIN_EXE_stallgate")]).output().unwrap();
    assert_says(&String::from_utf8_lossy(&dynamic.stderr), &["needs shared libraries", "binary.sh"]);
}

#[test]
fn the_krew_manifest_names_each_archive_with_its_checksum() {
    let (folder, names) =
        (tempfile::tempdir().unwrap(), ["stallgate-linux-amd64.tar.gz", "stallgate-darwin-arm64.tar.gz"]);
    names.iter().for_each(|name| fs::write(folder.path().join(name), name).unwrap());
    let manifest = succeed(script("krew.sh", folder.path()).args(["v1.2.3", "https://example.com/r"]).args(names));
    let spec = &documents(&manifest)[0]["spec"];
    let wanted = json!({"selector": {"matchLabels": {"os": "darwin", "arch": "arm64"}}, "bin": "stallgate",
        "uri": format!("https://example.com/r/releases/download/v1.2.3/{}", names[1]), "sha256": sha256(&folder.path().join(names[1]))});
    assert_eq!(
        (items(&spec["platforms"]).len(), &spec["platforms"][1], text(&spec["version"])),
        (2, &wanted, "v1.2.3")
    );
}

#[test]
fn a_dry_run_prints_the_shipped_manifests_and_bad_choices_are_refused() {
    let sorted = |mut objects: Vec<Value>| {
        objects.sort_by_key(|object| format!("{} {}", object["kind"], object["metadata"]["name"]));
        objects
    };
    let printed = run(&["install", "--dry-run", "--image", "example.com/a:1", "-n", "ops"], "");
    let shipped = file("manifests/install.yaml").replace("localhost/stallgate:0.1.0", "example.com/a:1");
    assert!(
        sorted(documents(&printed.out)) == sorted(documents(&shipped.replace("stallgate-system", "ops"))),
        "{}",
        printed.err
    );

    for (flags, cause) in [
        (&["-n", "Two Words"][..], "no name for a namespace"),
        (&["--kubelet-ca", "README.md"], "holds no certificate"),
    ] {
        assert_says(run(&[&["install", "--dry-run", "--image", "a"], flags].concat(), "").failure(1), &[cause]);
    }
    assert_says(&run(&["install", "--dry-run", "--image", "https://a/b"], "").err, &["write an image reference"]);
}
