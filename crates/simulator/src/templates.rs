//! Loads and renders the optional Go templates, which produce YAML for a node or its status.

use std::{
    cell::Cell,
    fs::File,
    io::{self, Read},
    net::IpAddr,
    path::Path,
    sync::LazyLock,
};

use anyhow::{Context as _, Result, anyhow, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use gtmpl_ng::{Context, FuncError, Limits, ParseError};
use jiff::Timestamp;
use nodekeep_fleet::wire::Time;
use serde_json::{Map, Value};

use crate::Flags;

const MAX_BYTES: usize = 1 << 20;

static START_TIME: LazyLock<Timestamp> = LazyLock::new(Timestamp::now);

thread_local! {
    /// The value that the template function `NodeIP` returns. A template function is a plain function pointer, so it
    /// cannot capture the value.
    static NODE_IP: Cell<Option<IpAddr>> = const { Cell::new(None) };
}

pub(crate) struct Templates {
    pub(crate) node: Option<Template>,
    pub(crate) initialization: Option<Template>,
    pub(crate) heartbeat: Option<Template>,
}

impl Templates {
    pub(crate) fn load(flags: &Flags) -> Result<Self> {
        LazyLock::force(&START_TIME);
        let load = |path: &Option<std::path::PathBuf>| path.as_deref().map(Template::load).transpose();
        Ok(Self {
            node: load(&flags.node_template_file)?,
            initialization: load(&flags.node_initialization_template_file)?,
            heartbeat: load(&flags.node_heartbeat_template_file)?,
        })
    }
}

pub(crate) struct Template(gtmpl_ng::Template);

impl Template {
    fn load(path: &Path) -> Result<Self> {
        let read = || {
            // The file may have a byte order mark, be in UTF-16 or use CRLF, depending on the editor that saved it.
            let decoded = DecodeReaderBytesBuilder::new().strip_bom(true).utf8_passthru(true).build(File::open(path)?);
            let text = io::read_to_string(decoded.take(MAX_BYTES as u64 + 1))?;
            ensure!(text.len() <= MAX_BYTES, "the file is larger than 1 MiB");
            Ok(text.replace("\r\n", "\n"))
        };
        let text = read().with_context(|| format!("cannot read template {}", path.display()))?;
        Self::parse(&path.display().to_string(), &text)
    }

    fn parse(name: &str, text: &str) -> Result<Self> {
        let mut template = gtmpl_ng::Template::with_name(name);
        template.limits = Limits::default().with_output_bytes(MAX_BYTES);
        template.add_func("Now", |_| Ok(Time::from(Timestamp::now()).to_string().into()));
        template.add_func("StartTime", |_| Ok(Time::from(*START_TIME).to_string().into()));
        template.add_func("NodeIP", |_| {
            NODE_IP
                .get()
                .map(|ip| ip.to_string().into())
                .ok_or_else(|| FuncError::Generic("the node has no address yet: set --node-ip to use NodeIP".into()))
        });
        template.add_func("YAML", yaml);
        template.parse(text).map_err(|error| match error {
            ParseError::WithContext(place, error) => anyhow!("{name}:{}: {error}", place.line),
            error => anyhow!("{name}:{}: {error}", text.lines().count()),
        })?;
        Ok(Self(template))
    }

    /// Renders the template with `object` as its input, and parses the output as a YAML mapping.
    pub(crate) fn render(&self, object: &Value, node_ip: Option<IpAddr>) -> Result<Map<String, Value>, String> {
        NODE_IP.set(node_ip);
        let render = || -> Result<_> {
            let text = self.0.render(&Context::from(serde_json::from_value::<gtmpl_ng::Value>(object.clone())?))?;
            let mut yaml: serde_yaml::Value = serde_yaml::from_str(&text).context("the output is not YAML")?;
            yaml.apply_merge()?;
            let mapping: Option<_> =
                serde_json::from_value(serde_json::to_value(yaml)?).context("the output is not a YAML mapping")?;
            Ok(mapping.unwrap_or_default())
        };
        render().map_err(|error| format!("template {}: {error:#}", self.0.name))
    }
}

/// Implements the template function `YAML VALUE [LEVELS]`, which prints a value as YAML. If `LEVELS` is given, the
/// output starts on a new line and is indented by two spaces for each level.
fn yaml(arguments: &[gtmpl_ng::Value]) -> Result<gtmpl_ng::Value, FuncError> {
    let invalid = |text: &dyn std::fmt::Display| FuncError::Generic(format!("YAML: {text}"));
    let (value, levels) = match arguments {
        [value] => (value, 0),
        [value, levels] => (value, levels.to_string().parse::<u8>().map_err(|error| invalid(&error))?),
        _ => return Err(invalid(&"give a value, and optionally a number of levels")),
    };
    // The value is converted to JSON first, because that sorts its keys.
    let text = serde_yaml::to_string(&serde_json::to_value(value).map_err(|error| invalid(&error))?)
        .map_err(|error| invalid(&error))?;
    let indented = || format!("\n{text}").replace('\n', &format!("\n{}", "  ".repeat(levels.into())));
    Ok(if levels == 0 { text.clone() } else { indented() }.into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn render(text: &str) -> Result<Value, String> {
        let node = json!({"metadata": {"name": "a"}, "status": {"capacity": {"pods": "9", "cpu": "2"}}});
        Template::parse("t.tpl", text).unwrap().render(&node, Some([192, 0, 2, 1].into())).map(Value::from)
    }

    #[test]
    fn a_template_has_the_object_and_the_functions() {
        let text = "name: {{ .metadata.name }}\nip: {{ NodeIP }}\n{{ with .status.missing }}never: 1{{ end }}\n\
                    nested:\n  capacity: {{ YAML .status.capacity 2 }}\n";
        let expected = json!({"name": "a", "ip": "192.0.2.1", "nested": {"capacity": {"cpu": "2", "pods": "9"}}});
        assert_eq!(render(text), Ok(expected));
        let times = render("start: {{ StartTime }}\nnow: {{ Now }}").unwrap();
        let time = |field: &str| times[field].as_str().unwrap().parse::<Timestamp>().unwrap();
        assert!(time("start") <= time("now"));
        assert_eq!(render("{{/* nothing */}}"), Ok(json!({})));
    }

    #[test]
    fn an_error_names_the_file_and_line() {
        for (text, place) in
            [("a: 1\nb: {{ Nope }}\nc: 1", "t.tpl:2: "), ("a: 1\n\n{{ if .x }}", "t.tpl:3: "), ("{{ .a\n", "t.tpl:")]
        {
            let error = Template::parse("t.tpl", text).err().unwrap().to_string();
            assert!(error.starts_with(place), "{error}");
        }
        for text in ["a: [", "just text", "a: {{ YAML }}", "a: {{ index .metadata.name 7 }}"] {
            assert!(render(text).unwrap_err().starts_with("template t.tpl: "), "{text}");
        }
    }
}
