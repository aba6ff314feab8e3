//! The commands that need no cluster, run as the real binary.

mod check;
mod frameworks;
mod import;
mod import_kueue;
mod import_quotas;
mod manual;
mod packaging;
mod released;
mod replay;
mod simulate;
mod streaming;
mod usage;

use std::{
    io::Write,
    process::{Command, Stdio},
};

use serde_json::Value;

struct Run {
    code: i32,
    out: String,
    err: String,
}

impl Run {
    #[track_caller]
    fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|_| panic!("exit {}: {}{}", self.code, self.out, self.err))
    }

    /// The one line that it failed with.
    #[track_caller]
    fn failure(&self, code: i32) -> &str {
        assert_eq!((self.code, self.err.lines().count(), &*self.out), (code, 1, ""), "{}", self.err);
        self.err.trim_end()
    }
}

fn command(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_stallgate"));
    command.args(args).current_dir(lab::repository()).env_clear().env("KUBECONFIG", "no-such-kubeconfig");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

fn run(args: &[&str], input: impl AsRef<[u8]>) -> Run {
    finish(&mut command(args), input)
}

fn finish(command: &mut Command, input: impl AsRef<[u8]>) -> Run {
    let mut child = command.spawn().unwrap();
    // A command that fails early does not read its input.
    let _ = child.stdin.take().unwrap().write_all(input.as_ref());
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Run { code: output.status.code().unwrap(), out: text(output.stdout), err: text(output.stderr) }
}

fn file(path: &str) -> String {
    std::fs::read_to_string(lab::repository().join(path)).unwrap()
}

/// `text` as Windows editors and PowerShell's `>` save it.
fn as_saved(text: &str) -> [Vec<u8>; 4] {
    let windows = text.replace('\n', "\r\n");
    let marked = format!("\u{feff}{windows}");
    let utf16 = |bytes: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(bytes).collect();
    [utf16(u16::to_le_bytes), utf16(u16::to_be_bytes), marked.into_bytes(), windows.into_bytes()]
}
