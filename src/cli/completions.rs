//! `stallgate completions`.

use clap_complete::Shell;

use super::shared::output;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  source <(stallgate completions bash)
  stallgate completions zsh > \"${fpath[1]}/_stallgate\"")]
pub struct Args {
    /// The shell
    shell: Shell,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    // Written to memory first, as the generator panics if a write fails.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut super::definition(), "stallgate", &mut script);
    Ok(output::print(&String::from_utf8_lossy(&script))?)
}
