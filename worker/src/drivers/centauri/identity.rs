//! The private key: it signs requests and opens envelopes.

use aws_lc_rs::{
    aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey},
    encoding::AsDer,
    rand::SystemRandom,
    rsa::{KeyPair, OAEP_SHA1_MGF1SHA1, OaepPrivateDecryptingKey, PrivateDecryptingKey},
    signature::{KeyPair as _, RSA_PKCS1_SHA256},
};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use rustls::pki_types::{PrivateKeyDer, pem::PemObject};
use serde::Deserialize;
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::{Error, Result};

pub struct Identity {
    signing: KeyPair,
    decrypting: OaepPrivateDecryptingKey,
    public_pem: String,
    /// The address of this key's messages.
    pub id: String,
}

/// What the first part of an envelope holds, in hex.
#[derive(Deserialize)]
struct Header {
    #[serde(rename = "k")]
    key: String,
    #[serde(rename = "n")]
    nonce: String,
}

impl Identity {
    /// `None` unless `pem` is an unencrypted RSA key of 2048 to 8192 bits.
    pub fn read(pem: &[u8]) -> Option<Self> {
        let pem = pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem);
        let signing = match PrivateKeyDer::from_pem_slice(pem).ok()? {
            PrivateKeyDer::Pkcs1(key) => KeyPair::from_der(key.secret_pkcs1_der()).ok()?,
            key => KeyPair::from_pkcs8(key.secret_der()).ok()?,
        };
        let private = PrivateDecryptingKey::from_pkcs8(signing.as_der().ok()?.as_ref()).ok()?;
        let public_pem =
            crate::tls::pem("PUBLIC KEY", signing.public_key().as_der().ok()?.as_ref());
        let id = hex::encode(Sha256::digest(&public_pem));
        Some(Self {
            signing,
            decrypting: OaepPrivateDecryptingKey::new(private).ok()?,
            public_pem,
            id,
        })
    }

    /// The header `X-Signature`, which a peer accepts for five minutes.
    pub fn signature(&self) -> Result<String> {
        let data = json!({"timestamp": jiff::Timestamp::now().as_second()}).to_string();
        let mut signature = vec![0; self.signing.public_modulus_len()];
        let signed = self.signing.sign(
            &RSA_PKCS1_SHA256,
            &SystemRandom::new(),
            data.as_bytes(),
            &mut signature,
        );
        signed.map_err(|_| Error::setting("centauri-key", "cannot sign"))?;
        let header = json!({
            "public_key": BASE64_STANDARD.encode(&self.public_pem),
            "data": BASE64_STANDARD.encode(data),
            "signature": BASE64_STANDARD.encode(signature),
        });
        Ok(BASE64_STANDARD.encode(header.to_string()))
    }

    /// `None` if the envelope is damaged or for another key.
    pub fn open(&self, envelope: &[u8]) -> Option<Bytes> {
        let (header, body) = str::from_utf8(envelope).ok()?.trim().split_once('.')?;
        let mut space = vec![0; self.decrypting.min_output_size()];
        let header = self
            .decrypting
            .decrypt(&OAEP_SHA1_MGF1SHA1, &hex::decode(header).ok()?, &mut space, None)
            .ok()?;
        let header: Header = serde_json::from_slice(header).ok()?;
        let key =
            LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &hex::decode(header.key).ok()?).ok()?);
        let nonce = Nonce::try_assume_unique_for_key(&hex::decode(header.nonce).ok()?).ok()?;
        let mut body = hex::decode(body).ok()?;
        let length = key.open_in_place(nonce, Aad::empty(), &mut body).ok()?.len();
        body.truncate(length);
        Some(body.into())
    }
}
