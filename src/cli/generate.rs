//! `stallgate generate`: the files that are derived from the code.

use std::io::Write;

#[derive(clap::Args)]
pub struct Args {
    what: What,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum What {
    /// The CustomResourceDefinitions
    Crds,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    match args.what {
        What::Crds => {
            for definition in crate::api::definitions() {
                writeln!(std::io::stdout(), "---\n{}", serde_saphyr::to_string(&definition)?.trim_end())?;
            }
        }
    }
    Ok(())
}
