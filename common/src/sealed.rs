//! The envelope of every trained model's file, which tells a damaged, foreign or newer file from a good one.
//!
//! A file is a line of text such as `tyto classifier 1`, the value in postcard's encoding, and the SHA-256 of both.

use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

const DIGEST_BYTES: usize = 32;
const MAX_TITLE_BYTES: usize = 64;

/// What a file holds.
#[derive(Clone, Copy)]
pub struct Seal {
    /// One word, such as `classifier`.
    pub kind: &'static str,
    /// Raised whenever the value's layout or meaning changes.
    pub version: u32,
}

impl Seal {
    /// The bytes of a file that holds `value`.
    pub fn close(self, value: &impl Serialize) -> Vec<u8> {
        let title = format!("tyto {} {}\n", self.kind, self.version).into_bytes();
        let mut bytes = postcard::to_extend(value, title).expect("a model is plain data");
        bytes.extend(Sha256::digest(&bytes));
        bytes
    }

    /// The value in a file, or why there is none. The caller still checks that its parts fit together.
    pub fn open<T: DeserializeOwned>(self, bytes: &[u8]) -> Result<T, String> {
        let foreign = || format!("this is not a Tyto {} model", self.kind);
        let damaged = || "the model file is damaged or cut off; copy or train it again".to_string();
        let end = bytes.iter().take(MAX_TITLE_BYTES).position(|&byte| byte == b'\n').ok_or_else(foreign)?;
        let title = str::from_utf8(&bytes[..end]).ok().and_then(|title| title.strip_prefix("tyto ")?.split_once(' '));
        let (kind, version) = title.ok_or_else(foreign)?;
        let (sealed, digest) = bytes.split_last_chunk::<DIGEST_BYTES>().ok_or_else(damaged)?;
        if Sha256::digest(sealed)[..] != digest[..] {
            return Err(damaged());
        }
        if kind != self.kind {
            return Err(format!("this is a {kind} model, and a {} model is needed", self.kind));
        }
        if version != self.version.to_string() {
            return Err(format!(
                "the model has format {version} and this program reads {}; train it again",
                self.version
            ));
        }
        sealed.get(end + 1..).and_then(|body| postcard::from_bytes(body).ok()).ok_or_else(damaged)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const SEAL: Seal = Seal { kind: "test", version: 2 };

    #[test]
    fn another_kind_or_version_is_named() {
        let open = |seal: Seal| SEAL.open::<u8>(&seal.close(&7u8));
        assert_eq!(open(SEAL), Ok(7));
        assert!(open(Seal { kind: "denoiser", ..SEAL }).unwrap_err().contains("is a denoiser model"));
        assert!(open(Seal { version: 3, ..SEAL }).unwrap_err().contains("format 3"));
    }

    proptest! {
        #[test]
        fn any_change_or_cut_is_refused(value: Vec<u16>, place: prop::sample::Index, flip in 1..=255u8) {
            let mut bytes = SEAL.close(&value);
            prop_assert_eq!(SEAL.open::<Vec<u16>>(&bytes), Ok(value));
            let place = place.index(bytes.len());
            prop_assert!(SEAL.open::<Vec<u16>>(&bytes[..place]).is_err());
            bytes[place] ^= flip;
            prop_assert!(SEAL.open::<Vec<u16>>(&bytes).is_err());
        }
    }
}
