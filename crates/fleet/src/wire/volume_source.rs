//! The source of a hostPath, emptyDir or ephemeral volume.

use prost::{
    DecodeError, Message,
    bytes::{Buf, BufMut},
    encoding::{self, DecodeContext, WireType},
};
use serde::{Deserialize, Deserializer};

const MEDIUM_TAG: u32 = 1;
const MEMORY: &str = "Memory";

/// A volume source, reduced to the fact that it is set and to whether it is an emptyDir with `medium: Memory`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct VolumeSourceSummary {
    #[serde(rename = "medium", deserialize_with = "is_memory")]
    pub in_memory: bool,
}

fn is_memory<'de, D: Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    Ok(Option::<String>::deserialize(deserializer)?.as_deref() == Some(MEMORY))
}

/// This is written by hand because the derive macro needs one type for each tag. At the tag of emptyDir's `medium`,
/// hostPath has a path and an ephemeral volume has a whole message.
impl Message for VolumeSourceSummary {
    fn merge_field(
        &mut self,
        tag: u32,
        wire_type: WireType,
        input: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        if tag != MEDIUM_TAG || wire_type != WireType::LengthDelimited {
            return encoding::skip_field(wire_type, tag, input, context);
        }
        let mut field = Vec::new();
        encoding::bytes::merge(wire_type, &mut field, input, context)?;
        self.in_memory = field == MEMORY.as_bytes();
        Ok(())
    }

    fn encode_raw(&self, output: &mut impl BufMut) {
        if self.in_memory {
            encoding::string::encode(MEDIUM_TAG, &MEMORY.to_owned(), output);
        }
    }

    fn encoded_len(&self) -> usize {
        if self.in_memory { encoding::string::encoded_len(MEDIUM_TAG, &MEMORY.to_owned()) } else { 0 }
    }

    fn clear(&mut self) {
        self.in_memory = false;
    }
}
