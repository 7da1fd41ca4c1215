//! Checks objects of built-in kinds against their whole schema.
//!
//! A value of the wrong type, a misspelt kind or field, and a known field at the wrong level are errors, which the API
//! server reports too. Any other unknown kind or field may be newer than the table, and is a warning.

mod kinds;
mod mistakes;
mod table;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use nodekeep_policy::fit::NotCounted;
use serde_json::{Map, Value};

use self::{
    kinds::Lookup,
    mistakes::Ancestor,
    table::{Kind, Shape, Type},
};
use crate::{
    FieldError,
    error::{PathSegment, format_path},
};

/// The limit on the different unknown kinds and fields in one input. Each costs a search of the schema.
const MAX_UNKNOWN: usize = 200;

/// Checks the objects of one input, and collects the warnings.
#[derive(Default)]
pub(crate) struct SchemaCheck {
    /// What has been warned about. A field that many objects of a kind have is reported for the first of them.
    unknown: BTreeSet<Unknown>,
    warnings: Vec<NotCounted>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Unknown {
    Kind { api_version: String, kind: String },
    Field { kind: &'static str, owner: &'static str, name: String },
}

impl SchemaCheck {
    /// Checks `object` if it is of a built-in kind.
    pub(crate) fn check(&mut self, object: &Value) -> Result<(), FieldError> {
        let api_version = object.get("apiVersion").and_then(Value::as_str);
        let name = object.get("kind").and_then(Value::as_str).unwrap_or_default();
        let version = api_version.unwrap_or_default();
        let unknown = || Unknown::Kind { api_version: version.into(), kind: name.into() };
        match kinds::look_up(api_version, name)? {
            Lookup::BuiltIn(kind) => self.check_fields(object, kind),
            Lookup::OtherVersion(kind) => {
                let known = kind.api_version;
                let warning = format!("this kind is not known in {version:.80}: check whether it should be {known}");
                self.warn(unknown(), object, &warning)?;
                // Pod templates have not changed between API versions, but the fields of other kinds have.
                if matches!(known, "v1" | "apps/v1" | "batch/v1") { self.check_fields(object, kind) } else { Ok(()) }
            }
            Lookup::UnknownKind => {
                let warning = format!("this kind is not known in {version:.80}: check that your cluster serves it");
                self.warn(unknown(), object, &warning)
            }
            Lookup::Unchecked => Ok(()),
        }
    }

    /// Returns the warnings that have been added since the last call.
    pub(crate) fn take_warnings(&mut self) -> Vec<NotCounted> {
        std::mem::take(&mut self.warnings)
    }

    fn check_fields(&mut self, object: &Value, kind: &'static Kind) -> Result<(), FieldError> {
        let mut walk = Walk { check: self, object, kind, path: Vec::new(), ancestors: Vec::new() };
        let outcome = walk.value(object, kind.shape.shape());
        outcome.map_err(|error| FieldError { path: walk.path, ..error })
    }

    fn warn(&mut self, unknown: Unknown, object: &Value, message: &str) -> Result<(), FieldError> {
        if !self.unknown.insert(unknown) {
            return Ok(());
        }
        if self.unknown.len() > MAX_UNKNOWN {
            return Err(FieldError::new(format!(
                "the input has more than {MAX_UNKNOWN} different unknown kinds and fields: check that it is a manifest"
            )));
        }
        // The texts are cut to the longest valid name, since each warning has its own copy.
        let text = |pointer| format!("{:.253}", object.pointer(pointer).and_then(Value::as_str).unwrap_or_default());
        let warning = NotCounted::new(&text("/kind"), &text("/metadata/namespace"), &text("/metadata/name"), message);
        self.warnings.push(warning);
        Ok(())
    }
}

/// The check of one object. After an error, `path` leads to the value that is at fault.
struct Walk<'a> {
    check: &'a mut SchemaCheck,
    object: &'a Value,
    kind: &'static Kind,
    path: Vec<PathSegment>,
    ancestors: Vec<Ancestor>,
}

impl Walk<'_> {
    fn value(&mut self, value: &Value, shape: Shape) -> Result<(), FieldError> {
        match (shape, value) {
            (Shape::Any, _)
            | (_, Value::Null)
            | (Shape::String | Shape::StringOrNumber, Value::String(_))
            | (Shape::Number | Shape::StringOrNumber, Value::Number(_))
            | (Shape::Boolean, Value::Bool(_)) => Ok(()),
            (Shape::List(item_shape), Value::Array(items)) => (0..)
                .zip(items)
                .try_for_each(|(index, item)| self.child(PathSegment::Index(index), item, item_shape.shape())),
            (Shape::Map(entry_shape), Value::Object(entries)) => entries
                .iter()
                .try_for_each(|(key, entry)| self.child(PathSegment::Key(key.clone()), entry, entry_shape.shape())),
            (Shape::Struct(known), Value::Object(fields)) => self.fields(fields, known),
            _ => Err(wrong_type(value, shape)),
        }
    }

    fn child(&mut self, segment: PathSegment, value: &Value, shape: Shape) -> Result<(), FieldError> {
        self.path.push(segment);
        self.value(value, shape)?;
        self.path.pop();
        Ok(())
    }

    fn fields(&mut self, fields: &Map<String, Value>, known: &'static Type) -> Result<(), FieldError> {
        self.ancestors.push(Ancestor { fields: known, depth: self.path.len() });
        for (name, value) in fields {
            match known.fields.get(name.as_str()) {
                Some(spelling) => self.child(PathSegment::Key(name.clone()), value, spelling.shape())?,
                None => self.unknown_field(name, known)?,
            }
        }
        self.ancestors.pop();
        Ok(())
    }

    fn unknown_field(&mut self, name: &str, owner: &'static Type) -> Result<(), FieldError> {
        let unknown = Unknown::Field { kind: self.kind.name, owner: owner.name, name: name.into() };
        if self.check.unknown.contains(&unknown) {
            return Ok(());
        }
        let advice = mistakes::advice(name, &self.ancestors, &self.path);
        self.path.push(PathSegment::Key(name.into()));
        if let Some(advice) = advice {
            return Err(FieldError::new(format!("unknown field: {advice}")));
        }
        let field = format_path(&self.path);
        let warning = format!("the unknown field {field:.500} is ignored: check that your cluster has it");
        self.check.warn(unknown, self.object, &warning)?;
        self.path.pop();
        Ok(())
    }
}

fn wrong_type(value: &Value, shape: Shape) -> FieldError {
    let found = match value {
        Value::Null => "empty",
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "a string",
        Value::Array(_) => "a list",
        Value::Object(_) => "a map",
    };
    let wanted = match (shape, value) {
        (Shape::String, Value::Bool(_) | Value::Number(_)) => "a string, in quotes",
        (Shape::String, _) => "a string",
        (Shape::Number, _) => "a number, without quotes",
        (Shape::Boolean, _) => "true or false, without quotes",
        (Shape::StringOrNumber, _) => "a string or a number",
        (Shape::List(_), _) => "a list",
        (Shape::Map(_) | Shape::Struct(_) | Shape::Any, _) => "a map",
    };
    FieldError::new(format!("invalid type: the value is {found}; write {wanted}"))
}
