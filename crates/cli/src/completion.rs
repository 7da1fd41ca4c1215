//! Completion, for a shell directly and through kubectl.

use std::{env, io::Write, path::Path};

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

use crate::{Answer, Cli, output};

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Flags {
    /// The shell
    shell: Shell,
}

pub(crate) fn run(flags: &Flags, out: &mut impl Write) -> Result<Answer> {
    // Into memory first, since the generator panics on a failed write.
    let mut script = Vec::new();
    clap_complete::generate(flags.shell, &mut Cli::command(), "kubectl-nodekeep", &mut script);
    out.write_all(&script)?;
    Ok(Answer::Yes)
}

/// kubectl completes a plugin's arguments by running a program of this name, which may be a link to us.
pub(crate) fn is_asked_by_kubectl() -> bool {
    env::args_os()
        .next()
        .is_some_and(|program| Path::new(&program).file_stem().is_some_and(|name| name == "kubectl_complete-nodekeep"))
}

pub(crate) fn answer_kubectl() -> Result<Answer> {
    let words: Vec<_> = env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()).collect();
    // With no candidate, kubectl offers files.
    writeln!(output::Stdout::default(), "{}", candidates(&words).join("\n"))?;
    Ok(Answer::Yes)
}

fn candidates(words: &[String]) -> Vec<String> {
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
    all.into_iter().filter(|candidate| candidate.starts_with(typed)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kubectl_is_offered_commands_flags_and_values() {
        for (line, expected) in [
            ("n", "nodes"),
            ("fit --wi", "--without"),
            ("nodes --kube", "--kubeconfig"),
            ("nodes -o y", "yaml"),
            ("fit -f ", ""),
        ] {
            assert_eq!(candidates(&line.split(' ').map(String::from).collect::<Vec<_>>()).join(" "), expected);
        }
    }
}
