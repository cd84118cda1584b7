//! JSON, YAML, TOML, base64 and digests.

pub mod json;
pub mod spew;
mod toml;
mod yaml;

use base64::{
    Engine,
    engine::GeneralPurpose,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE},
};
use ring::{digest, hmac};

use super::{ANY, Answer, Args, Function, string, text};

pub const ALL: &[Function] = &[
    ("toJSON", 1..=1, |_, args| json::escaped(json::compact(args)?)),
    ("toJSONPretty", 1..=1, |_, args| json::escaped(json::pretty(args)?)),
    ("toUnescapedJSON", 1..=1, |_, args| json::compact(args).map(string)),
    ("toUnescapedJSONPretty", 1..=1, |_, args| json::pretty(args).map(string)),
    ("parseJSON", 1..=1, json::parse),
    ("toYAML", 1..=1, |_, args| yaml::write(args)),
    ("parseYAML", 1..=1, yaml::parse),
    ("toTOML", 1..=1, |_, args| toml::write(args)),
    ("spew_sdump", 0..=ANY, |_, args| spew::dump(args)),
    ("spew_sprintf", 1..=ANY, text::printf),
    // They would write to the agent's log, where a secret must not go. A warning says so.
    ("spew_dump", 0..=ANY, |_, _| Ok(string(""))),
    ("spew_printf", 1..=ANY, |_, _| Ok(string(""))),
    ("base64Encode", 1..=1, |_, args| Ok(string(BASE64_STANDARD.encode(args.text(0)?)))),
    ("base64URLEncode", 1..=1, |_, args| Ok(string(BASE64_URL_SAFE.encode(args.text(0)?)))),
    ("base64Decode", 1..=1, |_, args| decode(&BASE64_STANDARD, args)),
    ("base64URLDecode", 1..=1, |_, args| decode(&BASE64_URL_SAFE, args)),
    ("sha256Hex", 1..=1, |_, args| hash(&digest::SHA256, args)),
    ("md5sum", 1..=1, |_, args| Ok(string(hex::encode(<md5::Md5 as md5::Digest>::digest(args.text(0)?))))),
    ("hmacSHA256Hex", 2..=2, |_, args| {
        let key = hmac::Key::new(hmac::HMAC_SHA256, args.text(1)?.as_bytes());
        Ok(string(hex::encode(hmac::sign(&key, args.text(0)?.as_bytes()))))
    }),
];

pub const OF_SPRIG: &[Function] = &[
    ("toJson", 1..=1, |_, args| json::escaped(json::compact(args)?)),
    ("toPrettyJson", 1..=1, |_, args| json::escaped(json::pretty(args)?)),
    ("toRawJson", 1..=1, |_, args| json::compact(args).map(string)),
    ("fromJson", 1..=1, json::parse),
    ("b64enc", 1..=1, |_, args| Ok(string(BASE64_STANDARD.encode(args.text(0)?)))),
    ("b64dec", 1..=1, |_, args| decode(&BASE64_STANDARD, args)),
    ("b32enc", 1..=1, |_, args| Ok(string(data_encoding::BASE32.encode(args.text(0)?.as_bytes())))),
    ("b32dec", 1..=1, |_, args| {
        as_text(data_encoding::BASE32.decode(args.text(0)?.as_bytes()).map_err(|_| "the text is not base32")?)
    }),
    ("sha1sum", 1..=1, |_, args| hash(&digest::SHA1_FOR_LEGACY_USE_ONLY, args)),
    ("sha256sum", 1..=1, |_, args| hash(&digest::SHA256, args)),
    ("sha512sum", 1..=1, |_, args| hash(&digest::SHA512, args)),
    ("adler32sum", 1..=1, |_, args| Ok(string(adler2::adler32_slice(args.text(0)?.as_bytes()).to_string()))),
];

fn decode(alphabet: &GeneralPurpose, args: Args<'_>) -> Answer {
    as_text(alphabet.decode(args.text(0)?.replace(['\r', '\n'], "")).map_err(|_| "the text is not base64")?)
}

fn as_text(bytes: Vec<u8>) -> Answer {
    String::from_utf8(bytes).map(string).map_err(|_| "the result is not UTF-8; decode it in the task".to_owned())
}

fn hash(algorithm: &'static digest::Algorithm, args: Args<'_>) -> Answer {
    Ok(string(hex::encode(digest::digest(algorithm, args.text(0)?.as_bytes()))))
}
