//! Writes a command's output as a table, CSV, JSON or YAML, and its warnings to standard error.

mod table;

use std::io::{self, IsTerminal, Write};

use anyhow::Result;
use clap::ValueEnum;
use serde::Serialize;

pub(crate) use self::table::{Cell, Table, Tone, printable};

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Flags {
    /// Print the output in this format [default: a table]
    #[arg(short, long, value_name = "FORMAT")]
    pub(crate) output: Option<Format>,
    /// Leave out the header of a table or of CSV
    #[arg(long)]
    pub(crate) no_headers: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Format {
    Wide,
    Json,
    Yaml,
    Csv,
}

#[derive(Serialize)]
struct Items<T, R> {
    items: T,
    #[serde(flatten)]
    rest: R,
}

impl Flags {
    pub(crate) fn is_structured(&self) -> bool {
        matches!(self.output, Some(Format::Json | Format::Yaml))
    }

    /// Whether to draw bars and use colour.
    pub(crate) fn is_decorated(&self) -> bool {
        matches!(self.output, None | Some(Format::Wide))
            && io::stdout().is_terminal()
            && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
    }

    /// Writes `{"items": […]}` as JSON or YAML. The items are written one by one, and are not collected first.
    pub(crate) fn write_items(&self, out: &mut impl Write, items: impl Iterator<Item: Serialize>) -> Result<()> {
        self.write_items_and(out, items, ())
    }

    /// Works like [`Self::write_items`], and writes the fields of `rest` after the items.
    pub(crate) fn write_items_and(
        &self,
        out: &mut impl Write,
        items: impl Iterator<Item: Serialize>,
        rest: impl Serialize,
    ) -> Result<()> {
        self.write_value(out, &Items { items: Streamed(std::cell::Cell::new(Some(items))), rest })
    }

    /// Writes one value as JSON or YAML.
    pub(crate) fn write_value(&self, out: &mut impl Write, value: &impl Serialize) -> Result<()> {
        if self.output == Some(Format::Yaml) {
            return Ok(serde_saphyr::to_io_writer(out, value)?);
        }
        serde_json::to_writer_pretty(&mut *out, value)?;
        Ok(writeln!(out)?)
    }

    pub(crate) fn write_table(&self, out: &mut impl Write, table: &Table) -> Result<()> {
        let colour = self.is_decorated() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        if self.output == Some(Format::Csv) {
            table.write_csv(out, !self.no_headers)
        } else {
            table.write_text(out, !self.no_headers, colour)
        }
    }
}

/// Serializes an iterator as a list. It can be serialized only once.
struct Streamed<I>(std::cell::Cell<Option<I>>);

impl<I: Iterator<Item: Serialize>> Serialize for Streamed<I> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.take().into_iter().flatten())
    }
}

/// Standard output that discards writes once the pipe is closed, for example by `head`. The command can then finish,
/// and its exit status still gives the answer.
#[derive(Default)]
pub(crate) struct Stdout {
    is_closed: bool,
}

impl Stdout {
    fn unless_closed(&mut self, write: impl FnOnce(&mut io::Stdout) -> io::Result<()>) -> io::Result<()> {
        if self.is_closed {
            return Ok(());
        }
        match write(&mut io::stdout()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => self.is_closed = true,
            outcome => outcome?,
        }
        Ok(())
    }
}

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.unless_closed(|out| out.write_all(bytes)).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.unless_closed(Write::flush)
    }
}

/// Joins the first few node names, and counts the rest.
pub(crate) fn short_list(nodes: &[&str]) -> String {
    const MOST_NAMED: usize = 3;
    match nodes.split_at_checked(MOST_NAMED) {
        Some((named, rest)) if !rest.is_empty() => format!("{} and {} more", named.join(", "), rest.len()),
        _ => nodes.join(", "),
    }
}

/// Writes one line to standard error. A failed write is ignored, because there is nowhere else to report it.
pub(crate) fn warn(line: &str) {
    let _ = writeln!(io::stderr(), "{}", printable(line));
}

/// Replaces the progress line on standard error, if that is a terminal.
pub(crate) fn progress(line: &str) {
    if io::stderr().is_terminal() {
        let _ = write!(io::stderr(), "\r\x1b[K{line}");
    }
}
