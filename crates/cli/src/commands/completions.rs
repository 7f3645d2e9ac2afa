//! `onecron completions` and `onecron man`

use clap_complete::Shell;

use crate::failure::CliResult;

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  onecron completions bash > ~/.local/share/bash-completion/completions/onecron"
)]
pub struct Args {
    shell: Shell,
}

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  onecron man | man -l -\n  onecron man /usr/local/share/man/man1"
)]
pub struct ManArgs {
    /// Write a page for each command into this directory [default: print the main page]
    dir: Option<std::path::PathBuf>,
}

pub fn run(args: &Args, mut program: clap::Command) -> CliResult {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut program, "onecron", &mut script);
    Ok(super::logs::write(&script)?)
}

pub fn man(args: &ManArgs, program: clap::Command) -> CliResult {
    Ok(match &args.dir {
        Some(dir) => clap_mangen::generate_to(program, dir),
        None => clap_mangen::Man::new(program).render(&mut std::io::stdout()),
    }?)
}
