//! Identifiers. Each kind is its own type, so one cannot stand in for another.

use std::{
    borrow::Borrow,
    cmp::Ordering,
    fmt,
    hash::{Hash, Hasher},
    ops::{Deref, RangeInclusive},
    str::FromStr,
};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use smol_str::SmolStr;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a UUID")]
pub struct InvalidId(String);

/// Every event's JSON has several, and a node's subjects one, so it takes no allocation.
fn write_uuid(bytes: [u8; 16], out: &mut fmt::Formatter<'_>) -> fmt::Result {
    const PLACES: [usize; 16] = [0, 2, 4, 6, 9, 11, 14, 16, 19, 21, 24, 26, 28, 30, 32, 34];
    let mut text = [b'-'; 36];
    for (byte, place) in bytes.into_iter().zip(PLACES) {
        [text[place], text[place + 1]] = [byte >> 4, byte & 15].map(|digit| b"0123456789abcdef"[usize::from(digit)]);
    }
    out.write_str(str::from_utf8(&text).map_err(|_| fmt::Error)?)
}

/// The lowest and highest UUID whose text starts with `prefix`.
fn uuid_bounds(prefix: &str) -> Option<(u128, u128)> {
    if prefix.len() > 36 {
        return None;
    }
    let (mut value, mut digits) = (0u128, 0);
    for (position, letter) in prefix.chars().enumerate() {
        if matches!(position, 8 | 13 | 18 | 23) {
            (letter == '-').then_some(())?;
        } else {
            value = value << 4 | u128::from(letter.to_digit(16)?);
            digits += 1;
        }
    }
    let low = value.checked_shl(128 - 4 * digits).unwrap_or(0);
    Some((low, low | u128::MAX.checked_shr(4 * digits).unwrap_or(0)))
}

macro_rules! uuids {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq)]
        pub struct $name([u8; 16]);

        /// As one number, and not as a length and sixteen bytes.
        impl Hash for $name {
            #[inline]
            fn hash<H: Hasher>(&self, hasher: &mut H) {
                hasher.write_u128(u128::from_le_bytes(self.0));
            }
        }

        /// The order of its bytes, without a call to `memcmp` at every step of every look-up.
        impl Ord for $name {
            #[inline]
            fn cmp(&self, other: &Self) -> Ordering {
                self.as_u128().cmp(&other.as_u128())
            }
        }

        impl PartialOrd for $name {
            #[inline]
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                Some(self.cmp(other))
            }
        }

        impl $name {
            pub const MIN: Self = Self([0; 16]);
            pub const MAX: Self = Self([0xff; 16]);

            pub const fn as_u128(self) -> u128 {
                u128::from_be_bytes(self.0)
            }

            /// Every ID whose text starts with `prefix`, or `None` if no UUID could.
            pub fn starting_with(prefix: &str) -> Option<RangeInclusive<Self>> {
                uuid_bounds(prefix).map(|(low, high)| Self::from(low)..=Self::from(high))
            }

            /// The first eight digits, as people see them in tables.
            pub fn short(self) -> String {
                format!("{:08x}", self.as_u128() >> 96)
            }
        }

        impl From<u128> for $name {
            fn from(value: u128) -> Self {
                Self(value.to_be_bytes())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                write_uuid(self.0, out)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, out)
            }
        }

        impl FromStr for $name {
            type Err = InvalidId;

            fn from_str(text: &str) -> Result<Self, InvalidId> {
                match uuid_bounds(text) {
                    Some((low, high)) if low == high => Ok(Self::from(low)),
                    _ => Err(InvalidId(text.to_owned())),
                }
            }
        }

        crate::codec::text_or_binary!($name read by crate::codec::sixteen_bytes, written by crate::codec::put_sixteen_bytes);
    )*};
}

uuids! {
    AllocId;
    DeploymentId;
    ScalingPolicyId;
    EvalId;
    NodeId;
    /// Tells this cluster's records from any other's.
    ClusterId;
    /// Changes when a log is restored, because its indexes are then used a second time.
    Incarnation;
    /// One run of one process.
    SessionId;
    /// Names a token, and is no secret. Nomad calls it the accessor.
    TokenId;
}

struct Text;

impl de::Visitor<'_> for Text {
    type Value = SmolStr;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a string")
    }

    #[inline]
    fn visit_str<E>(self, text: &str) -> Result<SmolStr, E> {
        Ok(text.into())
    }
}

/// Nearly every event has a few names. Short ones are held in place, so reading them allocates nothing.
macro_rules! names {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[cfg_attr(test, derive(schemars::JsonSchema), schemars(transparent))]
        pub struct $name(#[cfg_attr(test, schemars(with = "String"))] SmolStr);

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
                out.serialize_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            #[inline]
            fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                input.deserialize_str(Text).map(Self)
            }
        }

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl From<&str> for $name {
            fn from(text: &str) -> Self {
                Self(text.into())
            }
        }

        impl From<String> for $name {
            fn from(text: String) -> Self {
                Self(text.into())
            }
        }

        impl Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(out)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(out)
            }
        }
    )*};
}

names! {
    Namespace;
    /// Unique within a namespace.
    JobId;
    /// Unique within a job.
    GroupName;
    /// Unique within a group.
    TaskName;
    PolicyName;
    /// Unique within a namespace.
    VariablePath;
    /// The public half of the key with which a node signs in to NATS.
    CredentialKey;
}

impl Default for Namespace {
    fn default() -> Self {
        Self::from("default")
    }
}

/// Names one job in the cluster.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct JobKey {
    pub namespace: Namespace,
    pub id: JobId,
}

impl JobKey {
    pub fn new(namespace: &Namespace, id: &JobId) -> Self {
        Self { namespace: namespace.clone(), id: id.clone() }
    }
}

macro_rules! counters {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[cfg_attr(test, derive(schemars::JsonSchema))]
        #[serde(transparent)]
        pub struct $name(pub u64);

        impl $name {
            pub const ZERO: Self = Self(0);

            #[must_use]
            pub const fn next(self) -> Self {
                Self(self.0.saturating_add(1))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(out)
            }
        }
    )*};
}

counters! {
    /// An event's place in the log. The first is 1, and there are no gaps.
    Index;
    /// Counts the takeovers of one role. Only the newest holder may act.
    Epoch;
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "0a1b2c3d-4e5f-6071-8293-a4b5c6d7e8f9";

    #[test]
    fn an_id_reads_back_from_its_text() {
        let id: AllocId = TEXT.parse().unwrap();
        assert_eq!((id.to_string().as_str(), id.short().as_str()), (TEXT, "0a1b2c3d"));
        for bad in ["", "0a1b2c3d", &TEXT.replace('-', "0"), &format!("{TEXT}0"), &TEXT.replace('a', "é")] {
            assert!(bad.parse::<AllocId>().is_err(), "{bad}");
        }
    }

    #[test]
    fn an_id_reads_back_from_its_bytes_even_if_they_spell_a_nan() {
        for value in [0, u128::MAX, 0x0100_0000_0000_f07f_0200_0000_0000_f8ff, 0x80] {
            let id = AllocId::from(value);
            assert_eq!(crate::codec::encode(&id), value.to_be_bytes());
            assert_eq!(crate::codec::decode(&value.to_be_bytes()), Ok(id));
        }
    }

    #[test]
    fn every_prefix_of_an_id_covers_it() {
        let id: NodeId = TEXT.parse().unwrap();
        for length in 0..=TEXT.len() {
            assert!(NodeId::starting_with(&TEXT[..length]).unwrap().contains(&id), "{length}");
        }
        assert!(!NodeId::starting_with("0a1c").unwrap().contains(&id));
        assert_eq!(NodeId::starting_with("web"), None);
    }
}
