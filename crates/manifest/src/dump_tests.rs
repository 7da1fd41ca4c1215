//! The forms in which kubectl writes a dump.

use std::io::Cursor;

use nodekeep_fleet::wire;
use serde_json::{Value, json};

use crate::{DumpItem, decode, read_dump};

/// Returns each object as `kind/name`, and counts the ones that were decoded directly.
fn read_counting(text: impl AsRef<[u8]>) -> Result<(Vec<String>, usize), String> {
    let text = text.as_ref();
    let mut found = Vec::new();
    let mut direct = 0;
    let mut sink = |item: DumpItem<'_>| {
        direct += usize::from(matches!(item, DumpItem::Node(_) | DumpItem::Pod(_)));
        match item {
            DumpItem::Node(node) => found.push(format!("Node/{}", node.metadata.name)),
            DumpItem::Pod(pod) => found.push(format!("Pod/{}", pod.metadata.name)),
            DumpItem::Object(object) => {
                let name = decode::<wire::Pod>(object)?.metadata.name;
                found.push(format!("{}/{name}", object["kind"].as_str().unwrap()));
            }
            DumpItem::EndOfList(_) => {}
        }
        Ok(())
    };
    read_dump(&mut &*text, &|| Some(Box::new(Cursor::new(text.to_vec()))), &mut sink).map_err(|e| e.to_string())?;
    Ok((found, direct))
}

fn read(text: impl AsRef<[u8]>) -> Result<String, String> {
    read_counting(text).map(|(found, _)| found.join(" "))
}

fn object(kind: &str, name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}})
}

#[test]
fn items_take_the_kind_of_their_list_wherever_it_stands() {
    let items = r#""items": [{"metadata": {"name": "a"}}, {"metadata": {"name": "b"}}]"#;
    let yaml = |kind, name| format!("apiVersion: v1\nitems:\n- metadata:\n    name: {name}\nkind: {kind}List\n");
    for (text, expected) in [
        (format!(r#"{{"kind": "PodList", {items}}}"#), "Pod/a Pod/b"),
        (format!(r#"{{{items}, "kind": "NodeList"}} {{"items": null}} {{"items": []}}"#), "Node/a Node/b"),
        (format!("{}---\n{}", yaml("Node", "a"), yaml("Pod", "b")), "Node/a Pod/b"),
        (yaml("Node", "a") + &yaml("Pod", "b"), "Node/a Pod/b"),
    ] {
        assert_eq!(read(&text).as_deref(), Ok(expected), "{text}");
    }
    let error = read(yaml("", "a")).unwrap_err();
    assert_eq!(error, "line 3: items[0]: this is not a Kubernetes object: it has no `kind`");
}

#[test]
fn a_second_object_in_one_document_is_refused_at_its_own_line() {
    for first in ["kind: Node\nspec: {}\n", "items: []\nkind: List\n"] {
        let error = read(format!("{first}apiVersion: v1\nkind: Node\n")).unwrap_err();
        assert!(error.starts_with("line 4: this is the document's second `kind`"), "{error}");
    }
}

#[test]
fn logs_between_lists_are_skipped_whatever_they_hold() {
    let list = |name| format!("{:#}\n", json!({"items": [object("Pod", name)]}));
    let log = |text: &str| {
        format!(
            "==== START logs for container c of pod n/a ====\n{text}==== END logs for container c of pod n/a ====\n"
        )
    };
    let lookalike = format!("---\n{}==== END logs for container d of pod n/a ====\n", list("logged"));
    for text in [String::new(), lookalike, "x".repeat((64 << 10) - 9)] {
        let dump = [list("a"), log(&text), log("no newline"), list("b")].concat();
        assert_eq!(read(&dump).as_deref(), Ok("Pod/a Pod/b"));
        assert_eq!(read(dump.replace('\n', "\r\n")).as_deref(), Ok("Pod/a Pod/b"));
        let line = dump.lines().count() + 1;
        assert!(read(dump + "{\"a\" 1}").unwrap_err().starts_with(&format!("line {line}: expected `:`")));
    }
    let error = read(list("a") + "==== START logs for container c of pod n/a ====\nhalf").unwrap_err();
    assert!(error.contains("in the middle of a container's log"), "{error}");
}

#[test]
fn a_long_list_is_decoded_directly_and_an_error_keeps_its_line() {
    let mut items: Vec<_> = (0..6000).map(|n| object(if n < 1000 { "Node" } else { "Pod" }, &n.to_string())).collect();
    items[2000]["metadata"]["annotations"] = json!({"large": "é".repeat(400_000)});
    items[3000]["spec"] = json!({"containers": null, "priority": 1.0});
    items[4000]["kind"] = "Service".into();
    items[5990]["spec"] = json!({"priority": 123_456});
    let name =
        |item: &Value| format!("{}/{}", item["kind"].as_str().unwrap(), item["metadata"]["name"].as_str().unwrap());
    let text = format!("{:#}", json!({"items": items, "kind": "List"}));
    let (found, direct) = read_counting(&text).unwrap();
    assert_eq!(found, items.iter().map(name).collect::<Vec<_>>());
    assert!(direct > 5980, "{direct}");

    let line = text.lines().position(|line| line.contains("123456")).unwrap() + 1;
    for (value, message) in [("\"high\"", "items[5990].spec.priority: invalid type"), ("high", "expected value")] {
        let error = read(text.replace("123456", value)).unwrap_err();
        assert!(error.starts_with(&format!("line {line}: {message}")), "{error}");
    }
}

#[test]
fn a_json_dump_that_is_cut_short_anywhere_is_refused() {
    let text = json!({"items": [object("Pod", "a"), object("Pod", "b")], "kind": "List", "z": 12}).to_string();
    for length in 3..text.len() {
        let error = read(&text.as_bytes()[..length]).unwrap_err();
        assert!(error.contains("ends in the middle"), "{length}: {error}");
    }
}

#[test]
fn a_compressed_file_is_named_as_such() {
    let error = read(b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\x03\xab\xae\xe5\x02\x00").unwrap_err();
    assert_eq!(error, "the file is compressed: decompress it first, for example with gunzip");
}
