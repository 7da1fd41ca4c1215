//! Splits a stream of text into its documents, without holding one.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::de::DeserializeSeed;
use serde_saphyr::options::DuplicateKeyPolicy;

/// A long line is read in pieces of this size.
const PIECE_BYTES: u64 = 64 << 10;

/// Why a document could not be read.
pub(crate) struct ParseError {
    pub(crate) line: Option<u64>,
    pub(crate) message: String,
}

/// Reads as the current document, which ends at a line that begins with `---` or `...`.
pub(crate) struct Documents<'a> {
    input: Box<dyn BufRead + 'a>,
    pending: io::Cursor<Vec<u8>>,
    lines_read: u64,
    at_line_start: bool,
    /// What follows the marker that ended this document.
    next_begins: Option<Vec<u8>>,
    max_text_bytes: usize,
    repeated_keys: DuplicateKeyPolicy,
}

impl<'a> Documents<'a> {
    /// A YAML document may hold `max_text_bytes` of text once its aliases are expanded.
    pub(crate) fn new(input: impl Read + 'a, max_text_bytes: usize) -> Self {
        let decoded = DecodeReaderBytesBuilder::new().strip_bom(true).utf8_passthru(true).build(input);
        Self {
            input: Box::new(BufReader::new(decoded)),
            pending: io::Cursor::default(),
            lines_read: 0,
            at_line_start: true,
            next_begins: None,
            max_text_bytes,
            // As kubectl has it.
            repeated_keys: DuplicateKeyPolicy::LastWins,
        }
    }

    /// A YAML key that comes twice is a fault.
    pub(crate) fn with_unique_keys(self) -> Self {
        Self { repeated_keys: DuplicateKeyPolicy::Error, ..self }
    }

    /// Gives each document to a new `seed`.
    pub(crate) fn each<S>(mut self, mut seed: impl FnMut() -> S) -> Result<(), ParseError>
    where
        S: for<'de> DeserializeSeed<'de, Value = ()>,
    {
        let mut lines_before = 0;
        loop {
            let outcome = match self
                .first_characters()
                .map_err(|error| ParseError { line: None, message: error.to_string() })?
                .as_slice()
            {
                [] => Ok(()),
                [b'{', b'"' | b'}', ..] | [b'[', b'{', b'"', ..] => self.read_json(&mut seed),
                _ => self.read_yaml(seed()),
            };
            outcome.map_err(|fault| ParseError { line: Some(fault.line.unwrap_or(1) + lines_before), ..fault })?;
            let Some(rest) = self.next_begins.take() else { return Ok(()) };
            lines_before = self.lines_read - u64::from(self.at_line_start);
            self.pending = io::Cursor::new(rest);
        }
    }

    /// The document's first three characters, spaces and comments aside. The comments are blanked, for JSON's sake.
    fn first_characters(&mut self) -> io::Result<Vec<u8>> {
        let (mut text, mut first_characters) = (Vec::new(), Vec::new());
        let mut piece = std::mem::take(self.pending.get_mut());
        loop {
            if matches!(piece.trim_ascii_start(), [b'#' | b'%', ..])
                && piece.ends_with(b"\n")
                && first_characters.is_empty()
            {
                piece = b"\n".into();
            }
            first_characters.extend(piece.iter().filter(|byte| !byte.is_ascii_whitespace()).take(3));
            text.append(&mut piece);
            if first_characters.len() < 3 {
                piece = self.next_piece()?;
            }
            if piece.is_empty() {
                self.pending = io::Cursor::new(text);
                return Ok(first_characters);
            }
        }
    }

    /// Empty at the end of the document.
    fn next_piece(&mut self) -> io::Result<Vec<u8>> {
        let mut piece = Vec::new();
        if self.next_begins.is_some() {
            return Ok(piece);
        }
        self.input.by_ref().take(PIECE_BYTES).read_until(b'\n', &mut piece)?;
        let starts_line = std::mem::replace(&mut self.at_line_start, piece.ends_with(b"\n"));
        self.lines_read += u64::from(self.at_line_start);
        // Files that were joined with `cat` have their byte order marks in the middle.
        if starts_line && piece.starts_with("\u{feff}".as_bytes()) {
            piece.drain(..'\u{feff}'.len_utf8());
        }
        let after_marker = piece.strip_prefix(b"---").or_else(|| piece.strip_prefix(b"..."));
        if let Some(rest) = after_marker.filter(|rest| starts_line && rest.first().is_none_or(u8::is_ascii_whitespace))
        {
            self.next_begins = Some(rest.into());
            piece.clear();
        }
        Ok(piece)
    }

    /// Several values may follow each other, as `jq` prints them.
    fn read_json<S: for<'de> DeserializeSeed<'de, Value = ()>>(
        &mut self,
        seed: &mut impl FnMut() -> S,
    ) -> Result<(), ParseError> {
        let mut json = serde_json::Deserializer::from_reader(BufReader::new(self));
        while json.end().is_err() {
            seed().deserialize(&mut json).map_err(|error| ParseError::new(error.line() as u64, &error))?;
        }
        Ok(())
    }

    fn read_yaml(&mut self, seed: impl for<'de> DeserializeSeed<'de, Value = ()>) -> Result<(), ParseError> {
        // A dump may be of any size. What aliases expand to, and how deep things nest, stay limited.
        let mut budget = serde_saphyr::Budget::default();
        (budget.max_reader_input_bytes, budget.enforce_alias_anchor_ratio) = (None, false);
        for limit in [&mut budget.max_events, &mut budget.max_nodes, &mut budget.max_total_comment_bytes] {
            *limit = usize::MAX;
        }
        budget.max_total_scalar_bytes = self.max_text_bytes;
        let mut options = serde_saphyr::Options::default();
        (options.budget, options.with_snippet) = (Some(budget), false);
        options.alias_limits.max_total_replayed_events = 250_000;
        options.duplicate_keys = self.repeated_keys;
        serde_saphyr::with_deserializer_from_reader_with_options(self, options, |yaml| seed.deserialize(yaml))
            .map_err(|error| ParseError::new(error.location().map_or(0, |location| location.line()), &error))
    }
}

impl ParseError {
    /// Drops the parser's own words for the place, which count from the start of the document.
    fn new(line: u64, error: &impl ToString) -> Self {
        let text = error.to_string();
        let message = text.lines().next().unwrap_or_default().split(" at line ").next().unwrap_or_default();
        Self { line: (line > 0).then_some(line), message: message.into() }
    }
}

impl Read for Documents<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.pending.fill_buf()?.is_empty() {
            self.pending = io::Cursor::new(self.next_piece()?);
        }
        self.pending.read(buffer)
    }
}
