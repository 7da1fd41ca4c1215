//! A table of cells, which is written as aligned text or as CSV.

use std::io::Write;

use anyhow::Result;

/// The colour of a cell on a terminal.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Tone {
    Plain,
    Good,
    Warning,
    Bad,
}

pub(crate) enum Cell {
    Text(String, Tone),
    /// A number, with the text that the table shows and the exact value that CSV gets.
    Number(String, i64, Tone),
}

impl<T: Into<String>> From<T> for Cell {
    fn from(text: T) -> Self {
        Self::Text(text.into(), Tone::Plain)
    }
}

#[derive(Default)]
pub(crate) struct Table {
    header: Vec<String>,
    rows: Vec<Vec<Cell>>,
}

impl Table {
    /// A table whose CSV has a header even if it has no row.
    pub(crate) fn with_header(header: Vec<String>) -> Self {
        Self { header, rows: Vec::new() }
    }

    /// Adds a row, given as pairs of a column's heading and its cell. Every row must have the same columns.
    pub(crate) fn push(&mut self, row: Vec<(String, Cell)>) {
        let (header, cells) = row.into_iter().unzip();
        self.header = header;
        self.rows.push(cells);
    }

    pub(super) fn write_text(&self, out: &mut impl Write, with_header: bool, colour: bool) -> Result<()> {
        let shown = |cell: &Cell| match cell {
            Cell::Text(text, tone) | Cell::Number(text, _, tone) => {
                (if text.is_empty() { "<none>".into() } else { printable(text) }, *tone)
            }
        };
        let mut lines: Vec<Vec<_>> = Vec::new();
        if with_header && !self.rows.is_empty() {
            lines.push(self.header.iter().map(|name| (printable(name), Tone::Plain)).collect());
        }
        lines.extend(self.rows.iter().map(|row| row.iter().map(shown).collect()));
        let mut widths = vec![0; self.header.len()];
        for line in &lines {
            widths.iter_mut().zip(line).for_each(|(width, (text, _))| *width = text.chars().count().max(*width));
        }
        for line in lines {
            let mut gap = 0;
            for ((text, tone), width) in line.into_iter().zip(&widths) {
                let code = match tone {
                    Tone::Good if colour => "\x1b[32m",
                    Tone::Warning if colour => "\x1b[33m",
                    Tone::Bad if colour => "\x1b[31m",
                    _ => "",
                };
                write!(out, "{}{code}{text}{}", " ".repeat(gap), if code.is_empty() { "" } else { "\x1b[0m" })?;
                gap = width - text.chars().count() + 3;
            }
            writeln!(out)?;
        }
        Ok(())
    }

    pub(super) fn write_csv(&self, out: &mut impl Write, with_header: bool) -> Result<()> {
        let mut csv = csv::Writer::from_writer(out);
        if with_header && !self.header.is_empty() {
            csv.write_record(self.header.iter().map(|name| escape_formula(name)))?;
        }
        for row in &self.rows {
            csv.write_record(row.iter().map(|cell| match cell {
                Cell::Text(text, _) => escape_formula(text),
                Cell::Number(_, number, _) => number.to_string(),
            }))?;
        }
        Ok(csv.flush()?)
    }
}

/// Replaces control characters, so that text from a file or a cluster cannot send escape sequences to the terminal.
pub(crate) fn printable(text: &str) -> String {
    text.chars().map(|character| if character.is_control() { char::REPLACEMENT_CHARACTER } else { character }).collect()
}

/// Puts `'` before text that begins like a formula, because a spreadsheet would otherwise run it.
fn escape_formula(text: &str) -> String {
    let text = printable(text);
    if text.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{text}") } else { text }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text_and_numbers_stay_numbers() {
        let mut table = Table::default();
        for (text, number) in [("=cmd|' /C calc'!A0", -5), ("a,\"b\"\x1b[2J", 7), ("", 0)] {
            table.push(vec![
                ("@NAME".into(), text.into()),
                ("N".into(), Cell::Number(format!("{number}m"), number, Tone::Bad)),
            ]);
        }
        let mut csv = Vec::new();
        let mut text = Vec::new();
        table.write_csv(&mut csv, true).unwrap();
        table.write_text(&mut text, false, false).unwrap();
        assert_eq!(
            String::from_utf8(csv).unwrap(),
            "'@NAME,N\n'=cmd|' /C calc'!A0,-5\n\"a,\"\"b\"\"\u{fffd}[2J\",7\n,0\n"
        );
        assert_eq!(
            String::from_utf8(text).unwrap(),
            "=cmd|' /C calc'!A0   -5m\na,\"b\"\u{fffd}[2J            7m\n<none>               0m\n"
        );
    }
}
