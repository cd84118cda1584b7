use fastrand::Rng;

use super::pick;

/// The largest and smallest numbers, as bincode writes them and as big-endian lengths.
const ODD_BYTES: &[&[u8]] = &[
    &[0],
    &[1],
    &[0xfa],
    &[0xfb, 0xff, 0xff],
    &[0xfc, 0xff, 0xff, 0xff, 0],
    &[0xfc, 0xff, 0xff, 0xff, 0xff],
    &[0xfd, 0xfe, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff],
    &[0xfd, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff],
    &[0, 0, 0, 0],
    &[2, 0, 0, 0],
    &[0xff; 4],
    &[0xff; 8],
];

pub fn bytes(rng: &mut Rng, input: &[u8], donor: &[u8]) -> Vec<u8> {
    let mut bytes = input.to_vec();
    let Some(at) = rng.choice(0..bytes.len()) else { return donor.to_vec() };
    let odd = *pick(rng, ODD_BYTES);
    let taken = &donor[rng.usize(..=donor.len())..];
    let mut replace = |length: usize, new: &[u8]| _ = bytes.splice(at..input.len().min(at + length), new.to_vec());
    match rng.u8(..10) {
        0..=2 => replace(1, &[input[at] ^ 1 << rng.u8(..8)]),
        // One number of bincode's for another.
        3..=5 => replace(if let first @ 0xfb..=0xfd = input[at] { 1 + (2 << (first - 0xfb)) } else { 1 }, odd),
        6 => replace(odd.len(), odd),
        7 => replace(rng.usize(1..32), &[]),
        8 => replace(0, &taken[..taken.len().min(rng.usize(1..32))]),
        _ => replace(input.len(), &[]),
    }
    bytes
}
