//! Tests that the files of this crate import each other in one direction only, and that decisions are pure.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

/// The top-level modules. Each may import only the modules before it.
const ORDER: [&str; 11] = [
    "model",
    "guard",
    "cache",
    "subscriber",
    "transport",
    "source",
    "probe",
    "decision",
    "publish",
    "flags",
    "controller",
];

/// The segments of a path from the crate root, such as `["source", "registry"]`.
type ModulePath = Vec<String>;
/// The code of each module, without its comments and its `tests` module.
type Modules = BTreeMap<ModulePath, String>;
/// The other modules that each module imports.
type Imports = BTreeMap<ModulePath, BTreeSet<ModulePath>>;

fn read_modules() -> Modules {
    let mut modules = Modules::new();
    read_folder(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &[], &mut modules);
    modules.retain(|path, _| !["lib", "main", "layering"].contains(&path.join("::").as_str()));
    assert!(modules.len() > ORDER.len(), "only {} source files were found", modules.len());
    modules
}

fn read_folder(folder: &Path, parent: &[String], modules: &mut Modules) {
    for entry in fs::read_dir(folder).unwrap() {
        let file = entry.unwrap().path();
        let path = [parent, &[file.file_stem().unwrap().to_str().unwrap().into()]].concat();
        if file.is_dir() {
            read_folder(&file, &path, modules);
        } else if file.extension().is_some_and(|extension| extension == "rs") {
            let text = fs::read_to_string(&file).unwrap();
            let lines = text.lines().take_while(|line| *line != "mod tests {");
            let code: Vec<_> = lines.filter(|line| !line.trim_start().starts_with("//")).collect();
            modules.insert(path, code.join("\n"));
        }
    }
}

/// Expands the path at the start of `text`, which may contain `{…}` groups, into `paths`. Returns the remaining text.
fn expand<'a>(mut path: ModulePath, text: &'a str, paths: &mut Vec<ModulePath>) -> &'a str {
    let text = text.trim_start();
    if let Some(mut rest) = text.strip_prefix('{') {
        while !rest.trim_start().starts_with('}') {
            rest = expand(path.clone(), rest, paths);
            // This skips an `as` clause or a `*`, and then the comma.
            rest = rest.trim_start_matches(|c| c != ',' && c != '}').trim_start_matches(',');
        }
        return rest.trim_start().strip_prefix('}').unwrap();
    }
    let (segment, rest) = text.split_at(text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(text.len()));
    match segment {
        "crate" => path.clear(),
        "super" => drop(path.pop()),
        "self" | "" => {}
        name => path.push(name.into()),
    }
    match rest.strip_prefix("::") {
        Some(rest) => expand(path, rest, paths),
        None => {
            paths.push(path);
            rest
        }
    }
}

/// Finds the imports that are written as paths that start with `crate`, `super` or `self`.
fn find_imports(modules: &Modules) -> Imports {
    let mut imports = Imports::new();
    for (module, code) in modules {
        let mut paths = Vec::new();
        for keyword in ["crate::", "super::", "self::"] {
            for (index, _) in code.match_indices(keyword) {
                let (before, from_keyword) = code.split_at(index);
                // The path in `pub(in …)` is a visibility, and a path after `::` has been expanded already.
                if !before.ends_with("pub(in ") && !before.ends_with("::") {
                    expand(module.clone(), from_keyword, &mut paths);
                }
            }
        }
        let imported = imports.entry(module.clone()).or_default();
        for mut path in paths {
            while !modules.contains_key(&path) {
                assert!(path.pop().is_some(), "{module:?} imports an item through the crate root");
            }
            imported.insert(path);
        }
        imported.remove(module);
    }
    imports
}

/// Returns the modules that are part of an import cycle, or that lead to one.
fn modules_in_cycles(mut imports: Imports) -> Vec<String> {
    loop {
        let remaining: BTreeSet<_> = imports.keys().cloned().collect();
        imports.retain(|_, imported| !imported.is_disjoint(&remaining));
        if imports.len() == remaining.len() {
            return imports.keys().map(|module| module.join("::")).collect();
        }
    }
}

#[test]
fn a_cycle_is_found_through_every_form_of_import() {
    let files = [
        ("a", "use self::b::B;"),
        ("a::b", "use super::{c::{self, C as D}};"),
        ("a::c", "use crate::{\n    e::E,\n    d::{D, F},\n};"),
        ("d", "fn f(x: u8, y: u8) { crate::a::g() }"),
        ("e", "pub(in crate::a) struct E;"),
    ];
    let modules = files.map(|(path, code)| (path.split("::").map(Into::into).collect(), code.into()));
    assert_eq!(modules_in_cycles(find_imports(&modules.into())), ["a", "a::b", "a::c", "d"]);
}

#[test]
fn no_module_imports_a_later_stage() {
    let position = |module: &ModulePath| {
        let position = ORDER.iter().position(|known| *known == module[0]);
        position.unwrap_or_else(|| panic!("`{}` is not listed in ORDER", module[0]))
    };
    for (module, imported) in find_imports(&read_modules()) {
        for other in imported {
            assert!(position(&other) <= position(&module), "{module:?} imports {other:?}, which is in a later stage");
        }
    }
}

#[test]
fn no_files_import_each_other_in_a_cycle() {
    assert_eq!(modules_in_cycles(find_imports(&read_modules())), [""; 0]);
}

#[test]
fn deciding_and_publishing_use_no_clock_lock_or_task() {
    for (module, code) in read_modules() {
        if !["decision", "publish"].contains(&module[0].as_str()) {
            continue;
        }
        for impure in ["::now", "async ", "tokio", "Mutex", ".lock()", "fastrand", "&mut Cache", "Subscri", "Probers"] {
            assert!(!code.contains(impure), "{module:?} uses `{impure}`, which belongs in the controller");
        }
    }
}
