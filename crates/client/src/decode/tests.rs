use nodekeep_fleet::{Pod, wire};
use proptest::{prelude::*, test_runner::RngSeed};
use prost::Message;
use serde_json::{Value, json};

use super::*;

const ENCODINGS: [Encoding; 2] = [Encoding::Json, Encoding::Protobuf];

fn pod(name: &str, version: &str, cpu: &str) -> Value {
    json!({
        "metadata": {"namespace": "ns", "name": name, "resourceVersion": version, "annotations": {"a": "\"}]\\"}},
        "spec": {"nodeName": "n", "containers": [{"resources": {"requests": {"cpu": cpu}}}]},
    })
}

fn field(number: u32, content: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    prost::encoding::bytes::encode(number, &content.to_vec(), &mut bytes);
    bytes
}

fn wrap(payload: &[u8]) -> Vec<u8> {
    [b"k8s\0".to_vec(), field(1, b"type"), field(2, payload)].concat()
}

fn protobuf(pod: &Value) -> Vec<u8> {
    // JSON with a bad quantity would not get as far as being encoded.
    let mut pod: wire::Pod = serde_json::from_str(&pod.to_string().replace("much", "999")).unwrap();
    let requests = pod.spec.containers.iter_mut().flat_map(|container| &mut container.resources.requests);
    requests.for_each(|request| request.quantity.text = request.quantity.text.replace("999", "much").into());
    pod.encode_to_vec()
}

fn list(encoding: Encoding) -> Vec<u8> {
    let pods = [pod("a", "5", "1"), pod("b", "7", "much"), pod("c", "6", "2")];
    match encoding {
        Encoding::Json => {
            let list = json!({"apiVersion": "v1", "count": 3, "items": pods, "metadata": {"resourceVersion": "9"}});
            serde_json::to_vec_pretty(&list).unwrap()
        }
        Encoding::Protobuf => {
            let items = pods.iter().flat_map(|pod| field(2, &protobuf(pod)));
            wrap(&field(1, &field(2, b"9")).into_iter().chain(items).collect::<Vec<_>>())
        }
    }
}

fn watch_event(encoding: Encoding, event: &str, object: &Value) -> Vec<u8> {
    match encoding {
        Encoding::Json => format!("{}\n", json!({"type": event, "object": object})).into(),
        Encoding::Protobuf => {
            let payload =
                if event == "ERROR" { Status::deserialize(object).unwrap().encode_to_vec() } else { protobuf(object) };
            let frame = [field(1, event.as_bytes()), field(2, &field(1, &wrap(&payload)))].concat();
            [u32::try_from(frame.len()).unwrap().to_be_bytes().to_vec(), frame].concat()
        }
    }
}

fn describe(update: &Update<'_, Pod>) -> String {
    match update {
        Update::Put(pod) => format!("put {}", pod.key()),
        Update::SetAside(pod) => format!("aside {} on {}", pod.key, pod.node.as_deref().unwrap_or_default()),
        Update::Remove(key) => format!("remove {key}"),
        Update::KeepOnly(_) => "sweep".into(),
    }
}

fn decode_list(encoding: Encoding, bytes: &[u8], chunk_size: usize) -> Result<(Vec<String>, Version), Error> {
    let mut decoder = ListDecoder::<wire::Pod>::new(encoding);
    let mut updates = Vec::new();
    for chunk in bytes.chunks(chunk_size) {
        decoder.push(chunk, |update| updates.push(describe(&update)))?;
    }
    Ok((updates, decoder.final_version()?))
}

#[test]
fn a_list_reads_alike_in_any_chunks_and_a_bad_item_harms_only_itself() {
    for encoding in ENCODINGS {
        for chunk_size in [1, 2, 3, 7, 64, 10_000] {
            let (updates, version) = decode_list(encoding, &list(encoding), chunk_size).unwrap();
            assert_eq!(updates, ["put ns/a", "aside ns/b on n", "put ns/c"]);
            assert_eq!(version, Version(9));
        }
    }
}

#[test]
fn a_list_cut_at_any_byte_is_an_error() {
    for encoding in ENCODINGS {
        let whole = list(encoding);
        for length in 0..whole.len() {
            assert!(decode_list(encoding, &whole[..length], 16).is_err(), "{encoding:?} cut at {length}");
        }
    }
}

#[test]
fn only_a_list_counts_as_an_empty_list() {
    let decode = |text: &str| decode_list(Encoding::Json, text.as_bytes(), 5).map(|(updates, _)| updates.len()).ok();
    assert_eq!(decode(r#"{"metadata":{"resourceVersion":"1"},"items":[]}"#), Some(0));
    assert_eq!(decode(r#"{"metadata":{"resourceVersion":"1"},"items":null}"#), Some(0));
    for text in ["{}", "[]", "<html>", r#"{"metadata":{"resourceVersion":"1"}}"#, r#"{"items":[]}"#] {
        assert_eq!(decode(text), None, "{text}");
    }
}

#[test]
fn an_item_of_the_wrong_shape_is_set_aside() {
    let mut odd = pod("odd", "1", "1");
    odd["spec"]["containers"] = "none".into();
    let list = json!({"items": [odd], "metadata": {"resourceVersion": "1"}}).to_string();
    assert_eq!(decode_list(Encoding::Json, list.as_bytes(), 9).unwrap().0, ["aside ns/odd on n"]);
}

#[test]
fn a_watch_delivers_events_up_to_an_error() {
    for encoding in ENCODINGS {
        let events = [
            ("ADDED", pod("a", "1", "1")),
            ("MODIFIED", pod("a", "2", "much")),
            ("DELETED", pod("a", "3", "much")),
            ("BOOKMARK", json!({"metadata": {"resourceVersion": "8"}})),
            ("ERROR", json!({"code": 410, "message": "too old"})),
        ];
        let bytes: Vec<u8> = events.iter().flat_map(|(event, object)| watch_event(encoding, event, object)).collect();
        for chunk_size in [1, 5, 10_000] {
            let mut decoder = WatchDecoder::<wire::Pod>::new(encoding);
            let mut updates = Vec::new();
            let mut sink = |update: Update<'_, Pod>| updates.push(describe(&update));
            let error = bytes.chunks(chunk_size).try_for_each(|chunk| decoder.push(chunk, &mut sink)).unwrap_err();
            assert_eq!(error.to_string(), "too old (410 Gone)");
            assert_eq!(updates, ["put ns/a", "aside ns/a on n", "remove ns/a"]);
            assert_eq!(decoder.last_version(), Some(Version(8)));
        }
    }
}

#[test]
fn an_absurd_length_is_an_error_at_once() {
    let huge = [0xff, 0xff, 0xff, 0xff, 0xff, 0x7f];
    let list = [&b"k8s\0\x12"[..], &huge, b"\x12", &huge].concat();
    let endless = [b"{\"items\":[{\"a\":\"".to_vec(), vec![b'x'; MAX_OBJECT_BYTES]].concat();
    for error in [
        decode_list(Encoding::Protobuf, &list, 100).unwrap_err(),
        decode_list(Encoding::Json, &endless, 1 << 20).unwrap_err(),
        WatchDecoder::<wire::Pod>::new(Encoding::Protobuf).push(&[0xff; 4], &mut |_| ()).unwrap_err(),
    ] {
        assert!(error.to_string().ends_with("an object is longer than 16 MiB"), "{error}");
    }
}

#[test]
fn an_error_reply_is_read_in_either_encoding() {
    let status = Status { message: "no".into(), details: None, code: 403 };
    assert_eq!(Encoding::Protobuf.refusal(&wrap(&status.encode_to_vec())).message, "no");
    assert_eq!(Encoding::Json.refusal(br#"{"message":"no"}"#).message, "no");
    assert_eq!(Encoding::Json.refusal(b"<html>").message, "the request was refused without a reason");
}

#[test]
fn only_a_refusal_with_a_name_is_about_an_object() {
    assert!(Encoding::Protobuf.refusal(&wrap(&field(5, &field(1, b"a")))).names_an_object);
    assert!(Encoding::Json.refusal(br#"{"details":{"name":"a","kind":"nodes"}}"#).names_an_object);
    assert!(!Encoding::Protobuf.refusal(&wrap(&field(5, &field(1, b"")))).names_an_object);
    assert!(!Encoding::Json.refusal(br#"{"details":{}}"#).names_an_object);
    assert!(!Encoding::Json.refusal(b"404 page not found").names_an_object);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 1000, ..ProptestConfig::default() })]

    #[test]
    fn any_damaged_list_reads_alike_in_all_chunks(
        encoding in prop::sample::select(&ENCODINGS),
        damage in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..4),
    ) {
        let mut bytes = list(encoding);
        for (place, byte) in damage {
            *place.get_mut(&mut bytes) = byte;
        }
        prop_assert_eq!(decode_list(encoding, &bytes, 3).ok(), decode_list(encoding, &bytes, 10_000).ok());
    }

    #[test]
    fn any_damaged_watch_reads_alike_in_all_chunks(
        encoding in prop::sample::select(&ENCODINGS),
        damage in prop::collection::vec(
            (any::<prop::sample::Index>(), prop::collection::vec(any::<u8>(), 0..12)),
            1..4,
        ),
    ) {
        let event = |(kind, version)| watch_event(encoding, kind, &pod("a", version, "1"));
        let mut bytes = [("ADDED", "1"), ("DELETED", "2")].map(event).concat();
        for (place, noise) in damage {
            let place = place.index(bytes.len());
            bytes.splice(place..=place, noise);
        }
        let decode = |chunk_size| {
            let mut decoder = WatchDecoder::<wire::Pod>::new(encoding);
            let mut updates = Vec::new();
            let mut sink = |update: Update<'_, Pod>| updates.push(describe(&update));
            let is_sound = bytes.chunks(chunk_size).try_for_each(|chunk| decoder.push(chunk, &mut sink)).is_ok();
            (updates, is_sound)
        };
        prop_assert_eq!(decode(3), decode(10_000));
    }
}
