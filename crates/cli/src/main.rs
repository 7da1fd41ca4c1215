//! `kubectl nodekeep`: the controllers' answers, with nothing installed in the cluster.

mod completion;
mod control;
mod fit;
mod garbage;
mod nodes;
mod output;
mod plan;
mod preview;
mod source;
mod why;

use std::{io, process::ExitCode};

use anyhow::Result;
use clap::{Parser, Subcommand};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Says what room a cluster's nodes have, whether pods fit on them, and which nodes should go
#[derive(Parser)]
#[command(
    name = "kubectl-nodekeep",
    version,
    after_help = "Exit status: 0 done, 1 the answer is no, 2 bad input or no cluster."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten, next_help_heading = "Cluster")]
    source: source::Flags,
}

#[derive(Subcommand)]
enum Command {
    /// Show what room each node has
    Nodes(nodes::Flags),
    /// Say whether pods fit, where, and if not why
    Fit(fit::Flags),
    /// Show which nodes are due, which would start, and what blocks the others, as if every policy enforced
    Plan(plan::Flags),
    /// Say what makes a node due, what blocks it, and where its pods would go
    Why(why::Flags),
    /// List dead nodes and pods, and what keeps each from being deleted. It deletes nothing
    Garbage(garbage::Flags),
    #[command(flatten)]
    Control(control::Command),
    /// Print a script that completes commands and flags in a shell
    Completion(completion::Flags),
}

/// The answer to a command's question.
#[derive(Clone, Copy, PartialEq)]
enum Answer {
    Yes,
    No,
}

fn main() -> ExitCode {
    let outcome = if completion::is_asked_by_kubectl() { completion::answer_kubectl() } else { run(Cli::parse()) };
    match outcome {
        Ok(Answer::Yes) => ExitCode::SUCCESS,
        Ok(Answer::No) => ExitCode::from(1),
        Err(error) => {
            output::warn(&format!("error: {error:#}"));
            ExitCode::from(2)
        }
    }
}

fn run(Cli { command, source }: Cli) -> Result<Answer> {
    let mut out = io::BufWriter::new(output::Stdout::default());
    let answer = match command {
        Command::Nodes(flags) => nodes::run(&flags, &source, &mut out),
        Command::Fit(flags) => fit::run(&flags, &source, &mut out),
        Command::Plan(flags) => plan::run(&flags, &source, &mut out),
        Command::Why(flags) => why::run(&flags, &source, &mut out),
        Command::Garbage(flags) => garbage::run(&flags, &source, &mut out),
        Command::Control(command) => control::run(command, &source, &mut out),
        Command::Completion(flags) => completion::run(&flags, &mut out),
    };
    io::Write::flush(&mut out)?;
    answer
}
