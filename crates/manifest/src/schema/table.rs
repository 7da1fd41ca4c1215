//! The built-in kinds and their fields, from the table that `cargo xtask schema` writes.

use std::{collections::BTreeMap, sync::LazyLock};

static TABLE: LazyLock<Table> = LazyLock::new(|| Table::parse(include_str!("kubernetes.txt")));

struct Table {
    kinds: Vec<Kind>,
    types: BTreeMap<&'static str, Type>,
}

/// A built-in kind in one API version.
pub(super) struct Kind {
    pub(super) name: &'static str,
    pub(super) api_version: &'static str,
    pub(super) shape: Spelling,
}

/// A map with named fields, such as a container.
pub(super) struct Type {
    pub(super) name: &'static str,
    pub(super) fields: BTreeMap<&'static str, Spelling>,
}

/// A [`Shape`] as the table spells it, such as `[]core.v1.Container`.
#[derive(Clone, Copy)]
pub(super) struct Spelling(&'static str);

/// What a field may hold.
#[derive(Clone, Copy)]
pub(super) enum Shape {
    String,
    Number,
    Boolean,
    /// A quantity, or a value such as a port that has a name or a number.
    StringOrNumber,
    List(Spelling),
    /// A map whose keys the author chooses, such as labels.
    Map(Spelling),
    Struct(&'static Type),
    Any,
}

/// Returns every built-in kind, sorted by name and then by API version.
pub(super) fn kinds() -> &'static [Kind] {
    &TABLE.kinds
}

impl Table {
    fn parse(text: &'static str) -> Self {
        let mut table = Self { kinds: Vec::new(), types: BTreeMap::new() };
        for line in text.lines() {
            match *line.split(' ').collect::<Vec<_>>().as_slice() {
                ["kind", name, api_version, shape] => {
                    table.kinds.push(Kind { name, api_version, shape: Spelling(shape) });
                }
                ["type", name, ref fields @ ..] => {
                    let fields = fields.iter().filter_map(|field| field.split_once(':'));
                    let fields = fields.map(|(key, shape)| (key, Spelling(shape))).collect();
                    table.types.insert(name, Type { name, fields });
                }
                _ => {}
            }
        }
        table
    }
}

impl Spelling {
    pub(super) fn shape(self) -> Shape {
        if let Some(item) = self.0.strip_prefix("[]") {
            return Shape::List(Self(item));
        }
        if let Some(value) = self.0.strip_prefix("{}") {
            return Shape::Map(Self(value));
        }
        match self.0 {
            "string" => Shape::String,
            "number" => Shape::Number,
            "boolean" => Shape::Boolean,
            "string-or-number" => Shape::StringOrNumber,
            // The table has no entry for a type that holds free-form JSON, such as RawExtension.
            name => TABLE.types.get(name).map_or(Shape::Any, Shape::Struct),
        }
    }
}

impl Type {
    /// Returns the types of the fields that hold a struct or a list of structs. Each comes with the step that leads to
    /// it, such as `resources` or `containers[]`.
    pub(super) fn children(&self) -> impl Iterator<Item = (String, &'static Type)> {
        self.fields.iter().filter_map(|(key, spelling)| match spelling.shape() {
            Shape::Struct(child) => Some(((*key).to_owned(), child)),
            Shape::List(item) => match item.shape() {
                Shape::Struct(child) => Some((format!("{key}[]"), child)),
                _ => None,
            },
            _ => None,
        })
    }
}
