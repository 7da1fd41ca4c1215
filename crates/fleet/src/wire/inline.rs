//! A stand-in for the `prost` crate that makes its derive macro decode short strings without allocating.
//!
//! A pod has about a hundred short strings, and allocating them is a large part of the cost of decoding it. A struct
//! opts in with `#[prost(prost_path = "inline")]`, and its string fields must then be
//! [`InlineString`](super::InlineString)s.

pub(super) use prost::{DecodeError, Message, bytes};

pub(super) mod alloc {
    pub(crate) mod string {
        #[expect(non_snake_case, reason = "the macro calls `String::new()` for a field's default")]
        pub(crate) mod String {
            pub(crate) fn new() -> crate::wire::InlineString {
                Default::default()
            }
        }
    }
}

pub(super) mod encoding {
    pub(crate) use prost::encoding::*;

    pub(crate) mod string {
        use prost::{
            DecodeError,
            bytes::{Buf, BufMut},
            encoding::{DecodeContext, WireType, string},
        };

        use crate::wire::InlineString;

        pub(crate) fn merge(
            wire_type: WireType,
            word: &mut InlineString,
            input: &mut impl Buf,
            context: DecodeContext,
        ) -> Result<(), DecodeError> {
            // This fast path handles a length under 128, which is encoded in one byte. Longer strings and all errors
            // are left to prost.
            if let (WireType::LengthDelimited, [length @ 0..128, rest @ ..]) = (wire_type, input.chunk())
                && let Some(Ok(text)) = rest.get(..usize::from(*length)).map(str::from_utf8)
            {
                *word = text.into();
                input.advance(1 + word.len());
                return Ok(());
            }
            let mut text = String::new();
            string::merge(wire_type, &mut text, input, context).map(|()| *word = text.into())
        }

        pub(crate) fn encode(tag: u32, word: &InlineString, output: &mut impl BufMut) {
            string::encode(tag, &word.to_string(), output);
        }

        pub(crate) fn encoded_len(tag: u32, word: &InlineString) -> usize {
            string::encoded_len(tag, &word.to_string())
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use prost::Message;

    use crate::wire::Pair;

    #[derive(Message)]
    struct Plain {
        #[prost(string, tag = "1")]
        key: String,
        #[prost(string, tag = "2")]
        value: String,
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_bytes_are_read_as_prost_reads_them(
            key in r"\PC{0,80}",
            value in "[a-z]{0,200}",
            damage in prop::option::of(any::<(prop::sample::Index, u8)>()),
        ) {
            let mut bytes = Plain { key, value }.encode_to_vec();
            if let Some((place, byte)) = damage
                && !bytes.is_empty()
            {
                *place.get_mut(&mut bytes) = byte;
            }
            let ours = Pair::decode(&*bytes).ok().map(|pair| pair.encode_to_vec());
            prop_assert_eq!(ours, Plain::decode(&*bytes).ok().map(|plain| plain.encode_to_vec()));
        }
    }
}
