//! Gauges that are computed from a controller's state at each Prometheus scrape, and written directly as text.
//!
//! A series therefore disappears together with its object, and no value is stored twice.

use std::{
    fmt::{Display, Write},
    sync::Arc,
};

use parking_lot::Mutex;

/// Text in Prometheus' exposition format.
#[derive(Default)]
pub struct Exposition(String);

impl Exposition {
    /// Begins a family of gauges.
    pub fn gauge(&mut self, name: &str, help: &str) {
        self.family(name, "gauge", help);
    }

    /// Begins a metric family of the type `kind`. All of the family's samples must be added before the next family
    /// begins.
    pub fn family(&mut self, name: &str, kind: &str, help: &str) {
        self.0.extend(["# HELP ", name, " ", help, "\n# TYPE ", name, " ", kind, "\n"]);
    }

    /// Adds a sample. Label values are escaped, so they may be any text.
    pub fn sample(&mut self, name: &str, labels: &[(&str, &str)], value: impl Display) {
        self.0.push_str(name);
        for (position, (label, text)) in labels.iter().enumerate() {
            self.0.extend([if position == 0 { "{" } else { "," }, label, "=\""]);
            if text.bytes().any(|byte| matches!(byte, b'\\' | b'"' | b'\n')) {
                self.0.push_str(&text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"));
            } else {
                self.0.push_str(text);
            }
            self.0.push('"');
        }
        // Writing to a String cannot fail.
        let _ = writeln!(self.0, "{} {value}", if labels.is_empty() { "" } else { "}" });
    }
}

impl From<Exposition> for String {
    fn from(exposition: Exposition) -> Self {
        exposition.0
    }
}

type Parts = Box<dyn Iterator<Item = Exposition> + Send>;
type Exporter = Box<dyn Fn() -> Parts + Send>;

/// The sources of `/metrics`. Cheap to clone.
#[derive(Clone, Default)]
pub struct Exporters(Arc<Mutex<Vec<Exporter>>>);

impl Exporters {
    /// Adds a source, which is called for each scrape. The parts that it returns are generated one at a time while the
    /// reply is sent.
    pub fn add<I>(&self, export: impl Fn() -> I + Send + 'static)
    where
        I: IntoIterator<Item = Exposition, IntoIter: Send + 'static>,
    {
        self.0.lock().push(Box::new(move || Box::new(export().into_iter())));
    }

    pub(crate) fn scrape(&self) -> impl Iterator<Item = String> + Send + use<> {
        let sources: Vec<_> = self.0.lock().iter().map(|export| export()).collect();
        sources.into_iter().flatten().map(String::from)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_value_stays_text() {
        let mut text = Exposition::default();
        text.gauge("g", "Help.");
        text.sample("g", &[], 1);
        text.sample("g", &[("a", "x\"} 1\nfake{\\"), ("b", "")], 0.5);
        assert_eq!(text.0, "# HELP g Help.\n# TYPE g gauge\ng 1\ng{a=\"x\\\"} 1\\nfake{\\\\\",b=\"\"} 0.5\n");
    }
}
