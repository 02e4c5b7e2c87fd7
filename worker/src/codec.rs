//! Payloads on the wire.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use procx_crds::settings::Codec;

pub fn encode(codec: Codec, payload: Bytes) -> Bytes {
    match codec {
        Codec::Raw => payload,
        Codec::Base64 => BASE64_STANDARD.encode(payload).into(),
    }
}

pub fn decode(codec: Codec, wire: &Bytes) -> Result<Bytes, String> {
    match codec {
        Codec::Raw => Ok(wire.clone()),
        Codec::Base64 => {
            // The base64 command breaks its output into lines.
            let unbroken: Vec<u8> =
                wire.iter().copied().filter(|byte| !b"\r\n".contains(byte)).collect();
            // The decoder's own error quotes a byte of the payload.
            BASE64_STANDARD
                .decode(unbroken)
                .map(Bytes::from)
                .map_err(|_| "the payload is not base64, which -codec asks for".into())
        }
    }
}
