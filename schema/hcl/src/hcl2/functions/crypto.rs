//! Hashes, UUIDs and ciphers.

use md5::{Digest, Md5};
use num_bigint::BigUint;
use ring::{
    digest::{self, Algorithm},
    rand::{SecureRandom, SystemRandom},
};

use super::{Answer, Call, Data, Function, encoding};
use crate::quote;

const MAX_BCRYPT_COST: i64 = 14;
const MAX_RSA_BITS: u64 = 8192;

pub(super) const ALL: &[Function] = &[
    ("bcrypt", 1..=2, bcrypt),
    ("md5", 1..=1, |call| Ok(hex::encode(Md5::digest(call.text(0)?.as_bytes())).into())),
    ("rsadecrypt", 2..=2, rsadecrypt),
    ("sha1", 1..=1, |call| hash(call, &digest::SHA1_FOR_LEGACY_USE_ONLY)),
    ("sha256", 1..=1, |call| hash(call, &digest::SHA256)),
    ("sha512", 1..=1, |call| hash(call, &digest::SHA512)),
    ("uuidv4", 0..=0, |_| Ok(uuid(&random()?, 4))),
    ("uuidv5", 2..=2, uuidv5),
];

fn hash(call: &Call<'_>, algorithm: &'static Algorithm) -> Answer {
    Ok(hex::encode(digest::digest(algorithm, call.text(0)?.as_bytes())).into())
}

fn random() -> Answer<[u8; 16]> {
    let mut bytes = [0; 16];
    SystemRandom::new().fill(&mut bytes).map(|()| bytes).map_err(|_| "the system has no random numbers".to_owned())
}

fn uuid(bytes: &[u8], version: u8) -> Data {
    let mut bytes = bytes[..16].to_vec();
    (bytes[6], bytes[8]) = (bytes[6] & 0x0f | version << 4, bytes[8] & 0x3f | 0x80);
    [0..4, 4..6, 6..8, 8..10, 10..16].map(|part| hex::encode(&bytes[part])).join("-").into()
}

fn uuidv5(call: &Call<'_>) -> Answer {
    const DNS: u128 = 0x6ba7b810_9dad_11d1_80b4_00c04fd430c8;
    let space = match &*call.text(0)? {
        "dns" => DNS,
        "url" => DNS + (1 << 96),
        "oid" => DNS + (2 << 96),
        "x500" => DNS + (4 << 96),
        other => {
            let digits = other.trim_start_matches("urn:uuid:").replace(['-', '{', '}'], "");
            let space = u128::from_str_radix(&digits, 16).ok().filter(|_| digits.len() == 32);
            space.ok_or_else(|| format!("the namespace must be dns, url, oid, x500 or a UUID, not {}", quote(other)))?
        }
    };
    let named = [&space.to_be_bytes()[..], call.text(1)?.as_bytes()].concat();
    Ok(uuid(digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, &named).as_ref(), 5))
}

fn bcrypt(call: &Call<'_>) -> Answer {
    let password = call.text(0)?;
    let cost = call.rest(1, Data::integer)?.pop().filter(|cost| *cost >= 4).unwrap_or(10);
    if cost > MAX_BCRYPT_COST {
        return Err(format!("the limit is a cost of {MAX_BCRYPT_COST}"));
    }
    if password.len() > 72 {
        return Err("a password may have 72 bytes at most".to_owned());
    }
    call.budget.spend(2048usize.saturating_mul(1 << cost))?;
    let hash =
        bcrypt::hash_with_salt(password.as_bytes(), cost as u32, random()?).map_err(|error| error.to_string())?;
    Ok(hash.format_for_version(bcrypt::Version::TwoA).into())
}

/// The modulus and the private exponent of a PKCS #1 key.
fn private_key(text: &str) -> Option<(BigUint, BigUint)> {
    let der = pem::parse(text).ok()?;
    let numbers =
        yasna::parse_der(der.contents(), |key| key.collect_sequence_of(|part| part.read_bigint_bytes())).ok()?;
    let number = |at: usize| Some(BigUint::from_bytes_be(&numbers.get(at)?.0));
    Some((number(1)?, number(3)?)).filter(|(modulus, exponent)| modulus.bits() <= MAX_RSA_BITS && exponent < modulus)
}

/// PKCS #1 v1.5. Whoever calls it holds the key, so its timing tells them nothing.
fn rsadecrypt(call: &Call<'_>) -> Answer {
    let secret = BigUint::from_bytes_be(&encoding::from_base64(&call.text(0)?)?);
    let (modulus, exponent) = private_key(&call.text(1)?).ok_or_else(|| {
        format!("the key must be an `RSA PRIVATE KEY` of up to {MAX_RSA_BITS} bits, without a password")
    })?;
    call.budget.spend((modulus.bits() as usize / 32).pow(3))?;
    // The zero that leads the padding is lost in the number.
    let padded = if secret < modulus { secret.modpow(&exponent, &modulus).to_bytes_be() } else { Vec::new() };
    let is_padded = padded.first() == Some(&2) && padded.len() as u64 + 1 == modulus.bits().div_ceil(8);
    let end = padded.iter().position(|byte| *byte == 0).filter(|end| is_padded && *end > 8);
    encoding::utf8(padded[end.ok_or("the text was not encrypted for this key")? + 1..].to_vec())
}
