//! The flags that every controller has.

use std::{net::SocketAddr, path::PathBuf};

use clap::{ArgAction, Args, Command, FromArgMatches, ValueEnum, builder::BoolishValueParser};

use crate::Program;

#[derive(Args, Debug)]
pub(crate) struct CommonFlags {
    /// The kubeconfig file [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, value_name = "FILE")]
    pub(crate) kubeconfig: Option<PathBuf>,
    /// The kubeconfig context [default: the current one]
    #[arg(long, value_name = "NAME")]
    pub(crate) context: Option<String>,
    /// The address on which to serve /metrics, /healthz and /readyz
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:8080")]
    pub(crate) listen: SocketAddr,
    /// Use leader election, so that several replicas can run and only the one that holds the Lease acts
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true")]
    #[arg(hide_possible_values = true)]
    pub(crate) leader_elect: bool,
    /// The namespace of the leader election Lease [default: that of the kubeconfig context or the pod]
    #[arg(long, value_name = "NAME", value_parser = namespace)]
    pub(crate) namespace: Option<String>,
    /// The format of the logs
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    pub(crate) log_format: LogFormat,
    /// The lowest severity to log
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    pub(crate) log_level: LogLevel,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub(crate) enum LogLevel {
    Error,
    Warn,
    Info,
    Debug,
    Trace,
}

/// Whether the process was started as a controller or to run a subcommand.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum RunMode {
    Controller,
    /// The process runs one subcommand and exits. It serves no HTTP and takes no part in leader election.
    Subcommand,
}

/// Validates the value of a flag that names a namespace.
pub fn namespace(text: &str) -> Result<String, &'static str> {
    let allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    let valid = (1..=63).contains(&text.len()) && text.bytes().all(allowed) && text.trim_matches('-') == text;
    if !valid {
        return Err("a namespace has up to 63 lower-case letters, digits or '-', and no '-' at either end");
    }
    Ok(text.into())
}

/// Parses the command line. Every flag can also be set as `NODEKEEP_<FLAG>`.
pub(crate) fn parse<F: Args>(program: Program) -> Result<(CommonFlags, F, RunMode), clap::Error> {
    let command = CommonFlags::augment_args(F::augment_args(Command::new(program.name)));
    let command = command.version(program.version).about(program.about).long_about(None).mut_args(|flag| {
        let variable = format!("NODEKEEP_{}", flag.get_id().as_str().to_uppercase());
        flag.env(variable).global(true)
    });
    let matches = command.try_get_matches()?;
    let mode = if matches.subcommand().is_some() { RunMode::Subcommand } else { RunMode::Controller };
    Ok((CommonFlags::from_arg_matches(&matches)?, F::from_arg_matches(&matches)?, mode))
}

/// Formats clap's error message and hints as one line, without the usage text.
pub(crate) fn one_line(error: &clap::Error) -> String {
    let text = error.render().to_string();
    let lines =
        text.lines().map(str::trim).take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"));
    let line = lines.filter(|line| !line.is_empty()).collect::<Vec<_>>().join("; ");
    format!("{} (see --help)", line.trim_start_matches("error: "))
}
