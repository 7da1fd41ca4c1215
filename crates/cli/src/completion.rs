//! Completes commands and flags, either through a shell script or when kubectl asks.

use std::{env, io::Write, path::Path};

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

use crate::{Answer, Cli, output};

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Flags {
    /// The shell to print the script for
    shell: Shell,
}

pub(crate) fn run(flags: &Flags, out: &mut impl Write) -> Result<Answer> {
    // The script is generated in memory first, because the generator panics if a write fails.
    let mut script = Vec::new();
    clap_complete::generate(flags.shell, &mut Cli::command(), "kubectl-nodekeep", &mut script);
    out.write_all(&script)?;
    Ok(Answer::Yes)
}

/// Whether this program was run as `kubectl_complete-nodekeep`. kubectl runs a program of that name to complete the
/// plugin's arguments, and users create it as a link to this binary.
pub(crate) fn is_asked_by_kubectl() -> bool {
    env::args_os()
        .next()
        .is_some_and(|program| Path::new(&program).file_stem().is_some_and(|name| name == "kubectl_complete-nodekeep"))
}

pub(crate) fn answer_kubectl() -> Result<Answer> {
    let words: Vec<_> = env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()).collect();
    // If no completion is printed, kubectl offers file names.
    writeln!(output::Stdout::default(), "{}", completions(&words).join("\n"))?;
    Ok(Answer::Yes)
}

/// Returns the completions of the last of `words`, which is the word that is being typed.
fn completions(words: &[String]) -> Vec<String> {
    let (typed, before) = words.split_last().map_or(("", words), |(typed, before)| (typed, before));
    let mut root = Cli::command();
    root.build();
    let command = before.iter().find_map(|word| root.find_subcommand(word)).unwrap_or(&root);
    let spellings = |flag: &clap::Arg| {
        [flag.get_long().map(|long| format!("--{long}")), flag.get_short().map(|short| format!("-{short}"))]
    };
    let awaits_value = |flag: &&clap::Arg| {
        flag.get_action().takes_values() && spellings(flag).iter().flatten().any(|name| Some(name) == before.last())
    };
    let all: Vec<String> = match command.get_arguments().find(awaits_value) {
        Some(flag) => flag.get_possible_values().iter().map(|value| value.get_name().into()).collect(),
        None if typed.starts_with('-') => {
            command.get_arguments().filter_map(|flag| Some(format!("--{}", flag.get_long()?))).collect()
        }
        None => command.get_subcommands().map(|command| command.get_name().into()).collect(),
    };
    all.into_iter().filter(|completion| completion.starts_with(typed)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kubectl_is_offered_commands_flags_and_values() {
        for (line, expected) in [
            ("n", "nodes namespaces"),
            ("fit --wi", "--without"),
            ("nodes --kube", "--kubeconfig"),
            ("nodes -o y", "yaml"),
            ("fit -f ", ""),
        ] {
            assert_eq!(completions(&line.split(' ').map(String::from).collect::<Vec<_>>()).join(" "), expected);
        }
    }
}
