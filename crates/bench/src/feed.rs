//! Feeds objects to a Fleet as a protobuf list, through the real decoder.

use std::time::{Duration, Instant};

use anyhow::Result;
use nodekeep_client::{Encoding, ListDecoder, Wire};
use nodekeep_fleet::Update;
use prost::{Message, encoding};

/// As large as the reference pod is in an API server's reply.
const OBJECT_BYTES: usize = 5600;
const CHUNK_BYTES: usize = 16 << 10;
/// A field that no wire struct has.
const UNREAD_FIELD: u32 = 100;

/// Returns the time spent decoding and applying, without that of making and encoding the objects.
pub(crate) fn feed<W: Wire + Message>(
    objects: impl IntoIterator<Item = Result<W>>,
    mut sink: impl FnMut(Update<'_, W::Record>),
) -> Result<Duration> {
    let mut decoder = ListDecoder::<W>::new(Encoding::Protobuf);
    let mut spent = Duration::ZERO;
    let mut send = |bytes: &mut Vec<u8>| {
        let started = Instant::now();
        let outcome = decoder.push(bytes, &mut sink);
        spent += started.elapsed();
        bytes.clear();
        outcome
    };
    // The head of a list whose end never comes.
    let mut bytes = b"k8s\0\x12".to_vec();
    encoding::encode_varint(u64::MAX, &mut bytes);
    for object in objects {
        let mut item = object?.encode_to_vec();
        encoding::bytes::encode(UNREAD_FIELD, &vec![0; OBJECT_BYTES.saturating_sub(item.len())], &mut item);
        encoding::bytes::encode(2, &item, &mut bytes);
        if bytes.len() >= CHUNK_BYTES {
            send(&mut bytes)?;
        }
    }
    send(&mut bytes)?;
    Ok(spent)
}
