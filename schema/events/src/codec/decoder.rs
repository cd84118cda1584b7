//! Reads what bincode writes in its standard configuration.
//!
//! bincode's own decoder passes a wide error through a call for every field, and allocates whatever a length claims.
//! This one compiles to straight code for each type, and takes nothing that is not in its input.

use std::fmt;

use serde::de::{self, DeserializeSeed, IntoDeserializer, Visitor};

/// A number below this is its own first byte. This byte and the three above it announce 2, 4, 8 and 16 more.
const FIRST_MARKER: u8 = 251;

/// One pointer wide, so that a result stays in registers.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Flaw(Box<Box<str>>);

impl de::Error for Flaw {
    #[cold]
    #[inline(never)]
    fn custom<T: fmt::Display>(problem: T) -> Self {
        Self(Box::new(problem.to_string().into()))
    }
}

type Result<T> = std::result::Result<T, Flaw>;

#[cold]
#[inline(never)]
fn flaw(problem: &'static str) -> Flaw {
    de::Error::custom(problem)
}

const CUT_SHORT: &str = "it ends in the middle of a value";
const TOO_WIDE: &str = "a number is too wide for its field";
const NOT_UTF8: &str = "text is not UTF-8";

pub(super) struct Decoder<'de> {
    pub rest: &'de [u8],
}

impl<'de> Decoder<'de> {
    #[inline(always)]
    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (bytes, rest) = self.rest.split_first_chunk().ok_or_else(|| flaw(CUT_SHORT))?;
        self.rest = rest;
        Ok(*bytes)
    }

    /// A number for a field of `BITS` bits.
    #[inline(always)]
    fn number<const BITS: u32>(&mut self) -> Result<u64> {
        match self.array()? {
            [small @ ..FIRST_MARKER] => Ok(small.into()),
            [FIRST_MARKER] => Ok(u16::from_le_bytes(self.array()?).into()),
            [252] if BITS >= 32 => Ok(u32::from_le_bytes(self.array()?).into()),
            [253] if BITS >= 64 => Ok(u64::from_le_bytes(self.array()?)),
            _ => Err(flaw(TOO_WIDE)),
        }
    }

    fn widest_number(&mut self) -> Result<u128> {
        let [254, rest @ ..] = self.rest else { return self.number::<64>().map(u128::from) };
        self.rest = rest;
        self.array().map(u128::from_le_bytes)
    }

    /// The sign is the lowest bit.
    #[inline(always)]
    fn signed<const BITS: u32>(&mut self) -> Result<i64> {
        self.number::<BITS>().map(|number| (number >> 1).cast_signed() ^ -(number & 1).cast_signed())
    }

    #[inline(always)]
    fn flag(&mut self) -> Result<bool> {
        match self.array()? {
            [flag @ (0 | 1)] => Ok(flag == 1),
            _ => Err(flaw("a flag is neither 0 nor 1")),
        }
    }

    /// Of text or a collection. Each item takes a byte or more, so damage cannot ask for more work than it has bytes.
    #[inline(always)]
    fn length(&mut self) -> Result<usize> {
        let length = self.number::<64>()?;
        if length <= self.rest.len() as u64 { Ok(length as usize) } else { Err(flaw("a length runs past the end")) }
    }

    #[inline(always)]
    fn bytes(&mut self) -> Result<&'de [u8]> {
        let (length, bytes) = (self.length()?, self.rest);
        self.rest = &bytes[length..];
        Ok(&bytes[..length])
    }

    #[inline(always)]
    fn text(&mut self) -> Result<&'de str> {
        str::from_utf8(self.bytes()?).map_err(|_| flaw(NOT_UTF8))
    }

    fn letter(&mut self) -> Result<char> {
        let front = &self.rest[..self.rest.len().min(4)];
        let letter = front.utf8_chunks().next().and_then(|chunk| chunk.valid().chars().next());
        letter.inspect(|letter| self.rest = &self.rest[letter.len_utf8()..]).ok_or_else(|| flaw(NOT_UTF8))
    }

    #[inline(always)]
    fn items(&mut self, left: usize) -> Items<'_, 'de> {
        Items { input: self, left }
    }
}

/// Each line is a method of `Deserializer`, with its arguments before the visitor, and what it does.
macro_rules! methods {
    (|$input:ident, $visitor:ident| $($method:ident($($name:tt: $type:ty),*) => $body:expr;)*) => {$(
        #[inline(always)]
        fn $method<V: Visitor<'de>>(self, $($name: $type,)* $visitor: V) -> Result<V::Value> {
            let $input = self;
            $body
        }
    )*};
}

type Name = &'static str;

impl<'de> de::Deserializer<'de> for &mut Decoder<'de> {
    type Error = Flaw;

    methods! { |input, visitor|
        deserialize_bool() => visitor.visit_bool(input.flag()?);
        deserialize_u8() => visitor.visit_u8(u8::from_le_bytes(input.array()?));
        deserialize_u16() => visitor.visit_u16(input.number::<16>()? as u16);
        deserialize_u32() => visitor.visit_u32(input.number::<32>()? as u32);
        deserialize_u64() => visitor.visit_u64(input.number::<64>()?);
        deserialize_u128() => visitor.visit_u128(input.widest_number()?);
        deserialize_i8() => visitor.visit_i8(i8::from_le_bytes(input.array()?));
        deserialize_i16() => visitor.visit_i16(input.signed::<16>()? as i16);
        deserialize_i32() => visitor.visit_i32(input.signed::<32>()? as i32);
        deserialize_i64() => visitor.visit_i64(input.signed::<64>()?);
        deserialize_f32() => visitor.visit_f32(f32::from_le_bytes(input.array()?));
        deserialize_f64() => visitor.visit_f64(f64::from_le_bytes(input.array()?));
        deserialize_char() => visitor.visit_char(input.letter()?);
        deserialize_str() => visitor.visit_borrowed_str(input.text()?);
        deserialize_string() => visitor.visit_borrowed_str(input.text()?);
        deserialize_bytes() => visitor.visit_borrowed_bytes(input.bytes()?);
        deserialize_byte_buf() => visitor.visit_borrowed_bytes(input.bytes()?);
        deserialize_option() => if input.flag()? { visitor.visit_some(input) } else { visitor.visit_none() };
        deserialize_seq() => input.length().and_then(|length| visitor.visit_seq(input.items(length)));
        deserialize_map() => input.length().and_then(|length| visitor.visit_map(input.items(length)));
        deserialize_tuple(length: usize) => visitor.visit_seq(input.items(length));
        deserialize_tuple_struct(_: Name, length: usize) => visitor.visit_seq(input.items(length));
        deserialize_struct(_: Name, fields: &'static [Name]) => visitor.visit_seq(input.items(fields.len()));
        deserialize_newtype_struct(_: Name) => visitor.visit_newtype_struct(input);
        deserialize_enum(_: Name, _: &'static [Name]) => visitor.visit_enum(input);
    }

    methods! { |_input, visitor|
        deserialize_unit() => visitor.visit_unit();
        deserialize_unit_struct(_: Name) => visitor.visit_unit();
    }

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value> {
        Err(flaw("the type needs a format that describes itself"))
    }

    serde::forward_to_deserialize_any!(identifier ignored_any);

    #[inline(always)]
    fn is_human_readable(&self) -> bool {
        false
    }
}

impl<'de> de::EnumAccess<'de> for &mut Decoder<'de> {
    type Error = Flaw;
    type Variant = Self;

    #[inline(always)]
    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self)> {
        Ok((seed.deserialize(self.number::<32>()?.into_deserializer())?, self))
    }
}

impl<'de> de::VariantAccess<'de> for &mut Decoder<'de> {
    type Error = Flaw;

    #[inline(always)]
    fn unit_variant(self) -> Result<()> {
        Ok(())
    }

    #[inline(always)]
    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value> {
        seed.deserialize(self)
    }

    methods! { |input, visitor|
        tuple_variant(length: usize) => visitor.visit_seq(input.items(length));
        struct_variant(fields: &'static [Name]) => visitor.visit_seq(input.items(fields.len()));
    }
}

/// The elements of a sequence, the fields of a struct or the pairs of a map.
struct Items<'a, 'de> {
    input: &'a mut Decoder<'de>,
    left: usize,
}

impl<'de> de::SeqAccess<'de> for Items<'_, 'de> {
    type Error = Flaw;

    #[inline(always)]
    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        let Some(left) = self.left.checked_sub(1) else { return Ok(None) };
        self.left = left;
        seed.deserialize(&mut *self.input).map(Some)
    }

    /// Serde's own would be a call for every field.
    #[inline(always)]
    fn next_element<T: de::Deserialize<'de>>(&mut self) -> Result<Option<T>> {
        self.next_element_seed(std::marker::PhantomData)
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.left)
    }
}

impl<'de> de::MapAccess<'de> for Items<'_, 'de> {
    type Error = Flaw;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        de::SeqAccess::next_element_seed(self, seed)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        seed.deserialize(&mut *self.input)
    }
}
