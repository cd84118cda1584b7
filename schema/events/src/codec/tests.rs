use std::{collections::BTreeMap, net::IpAddr};

use super::*;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Pair(i8, char);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Shape {
    Unit,
    Newtype(Option<Box<Shape>>),
    Tuple(bool, Pair),
    Unsigned { a: u8, b: u16, c: u32, d: u64, e: u128 },
    Signed { a: i16, b: i32, c: i64 },
    Others { text: String, map: BTreeMap<u16, IpAddr>, unit: (), array: [u8; 3] },
}

fn shapes() -> Vec<Shape> {
    let edges = [0, 250, 251, 0xffff, 1 << 16, 0xffff_ffff, 1 << 32, 1 << 63, u64::MAX.into(), 1 << 64, u128::MAX];
    let unsigned = edges.map(|e| Shape::Unsigned { a: e as u8, b: e as u16, c: e as u32, d: e as u64, e });
    let signed = edges.map(|e| Shape::Signed { a: e as i16, b: e as i32, c: e as i64 });
    let letters = ['a', 'é', '€', '🦀'].map(|letter| Shape::Tuple(letter.is_ascii(), Pair(-3, letter)));
    let map = [(1, "10.0.0.1".parse().unwrap()), (300, "::1".parse().unwrap())].into();
    let others = Shape::Others { text: "naïve".to_owned(), map, unit: (), array: [0, 251, 255] };
    let rest = [others, Shape::Newtype(None), Shape::Newtype(Some(Shape::Unit.into()))];
    unsigned.into_iter().chain(signed).chain(letters).chain(rest).collect()
}

#[test]
fn what_bincode_writes_reads_back() {
    assert_eq!(decode(&encode(&(shapes(), 1.5f32, -2.25f64))), Ok((shapes(), 1.5f32, -2.25f64)));
}

#[test]
fn damaged_bytes_are_read_or_refused_just_as_bincode_would() {
    let compare = |bytes: &[u8]| {
        let mut rest = bytes;
        let ours = take::<Shape>(&mut rest).ok().map(|shape| (shape, bytes.len() - rest.len()));
        let theirs = bincode::serde::decode_from_slice(bytes, config::standard().with_limit::<1024>()).ok();
        assert_eq!(ours, theirs, "{bytes:?}");
    };
    for whole in shapes().iter().map(encode) {
        for at in 0..whole.len() {
            compare(&whole[..at]);
            for byte in [0, 1, 2, 6, 0x80, 0xc3, 0xed, 250, 251, 252, 253, 254, 255] {
                compare(&[&whole[..at], &[byte], &whole[at + 1..]].concat());
            }
        }
    }
}

#[test]
fn a_length_beyond_the_input_or_the_limit_is_refused() {
    let refusal = DecodeError::Malformed("a length runs past the end".to_owned());
    assert_eq!(decode::<Vec<()>>(&encode(&u64::MAX)).unwrap_err(), refusal);
    assert_eq!(decode::<String>(&encode(&"x".repeat(DECODE_LIMIT_BYTES))).unwrap_err(), refusal);
}
