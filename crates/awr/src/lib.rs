//! The commands: flags, the terminal, the report and the servers. The pipeline itself is `awr-run`.

mod cli;
mod compare;
mod eval;
mod export;
mod follow;
mod pipeline;
mod report;
mod review;
mod score;
mod serve;
mod slots;
mod terminal;

use std::ffi::OsString;

use anyhow::Result;
use awr_run::reporter::Stopped;
use clap::{CommandFactory, Parser};

use crate::cli::{Cli, Command};

/// It keeps freed pages. With the system's allocator, faulting in each new tensor costs as much as using it.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs the command line `args`, and gives its exit status. Call it before any other thread is started.
pub fn main(args: impl IntoIterator<Item = OsString>) -> u8 {
    // Every step frees its activations and then wants as much again, so pages are kept for minutes instead of a
    // second. mimalloc's options are not thread-safe, and there is no other thread yet.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 300_000);
    #[cfg(feature = "cuda")]
    use_build_toolkit();
    match dispatch(Cli::parse_from(args).command) {
        Ok(()) => 0,
        Err(error) if error.is::<Stopped>() => terminal::exit_stopped(error),
        Err(error) => {
            terminal::note(format_args!("error: {error:#}"));
            1
        }
    }
}

/// burn needs a toolkit's headers as it runs, and `scripts/cuda` may have put one where it does not look.
#[cfg(feature = "cuda")]
#[allow(unsafe_code)]
fn use_build_toolkit() {
    if let Some(toolkit) = option_env!("CUDA_PATH")
        && std::env::var_os("CUDA_PATH").is_none()
        && std::path::Path::new(toolkit).exists()
    {
        // SAFETY: there is no other thread yet.
        unsafe { std::env::set_var("CUDA_PATH", toolkit) }
    }
}

fn dispatch(command: Command) -> Result<()> {
    let (file, flags) = command.settings()?;
    // For the commands that have no run folder.
    let config = || file.clone().unwrap_or_default().under(&flags);
    match command {
        Command::Run { target, .. } => {
            let run = target.open(file, flags)?;
            awr_run::train::check(&run)?;
            pipeline::annotate(&run)?;
            pipeline::train(&run)
        }
        Command::Annotate { target, .. } => pipeline::annotate(&target.open(file, flags)?),
        Command::Train { target, .. } => pipeline::train(&target.open(file, flags)?),
        Command::Review { target, port, .. } => {
            review::review(&target.open_beside_others(file, flags)?, port)
        }
        Command::Export { target, to, repo_id, .. } => {
            export::export(&target.open_beside_others(file, flags)?, &to, repo_id.as_deref())
        }
        Command::Eval { target, arguments, .. } => eval::eval(&target.open(file, flags)?, arguments),
        Command::Score { video, task, json, follow: true, fps, .. } => {
            follow::follow(&video, fps, &task, json, &config()?)
        }
        Command::Score { video, task, json, .. } => score::score(&video, &task, json, &config()?),
        Command::Serve { policy, address, .. } => serve::serve(&policy, &address, &config()?),
        Command::Compare(arguments) => compare::compare(&arguments),
        Command::Completions { shell } => {
            let mut script = vec![];
            clap_complete::generate(shell, &mut Cli::command(), "awr", &mut script);
            terminal::result(String::from_utf8(script)?)
        }
    }
}
