//! Values that nobody can guess, and that are the same each time that a task's template is rendered.
//!
//! Otherwise each change of a service would also change a password, and rendering twice would never give one text.

use base64::{Engine, prelude::BASE64_STANDARD};
use gotmpl::Value;
use ring::hmac;

use crate::{
    functions::{Answer, Args, Function, string},
    session::Session,
};

const MAX_COUNT: usize = 64 * 1024;
const BCRYPT_COST: u32 = 10;

pub const ALL: &[Function] = &[
    ("randAlphaNum", 1..=1, |it, args| letters(it, args, u8::is_ascii_alphanumeric)),
    ("randAlpha", 1..=1, |it, args| letters(it, args, u8::is_ascii_alphabetic)),
    ("randNumeric", 1..=1, |it, args| letters(it, args, u8::is_ascii_digit)),
    ("randAscii", 1..=1, |it, args| letters(it, args, |byte| (b' '..=b'~').contains(byte))),
    ("randBytes", 1..=1, |it, args| {
        Ok(string(BASE64_STANDARD.encode(draw(it).take(few(args.count(0)?)?).collect::<Vec<_>>())))
    }),
    ("randInt", 2..=2, |it, args| match (args.integer(0)?, args.integer(1)?) {
        (least, end) if least < end => {
            Ok(Value::Int(least.wrapping_add_unsigned(below(&mut draw(it), end.abs_diff(least)))))
        }
        _ => Err("there is no number between the two".to_owned()),
    }),
    ("shuffle", 1..=1, |it, args| {
        few(args.text(0)?.len())?;
        let (mut letters, mut bytes) = (args.text(0)?.chars().collect::<Vec<_>>(), draw(it));
        (1..letters.len()).for_each(|place| letters.swap(place, below(&mut bytes, place as u64 + 1) as usize));
        Ok(string(String::from_iter(letters)))
    }),
    ("uuidv4", 0..=0, |it, _| {
        let (bits, fixed) = (number(&mut draw(it)), 0xf000_c000 << 48);
        Ok(string(drayman_events::EvalId::from(bits & !fixed | 0x4000_8000 << 48).to_string()))
    }),
    ("bcrypt", 1..=1, |it, args| hash(it, args.text(0)?).map(string)),
    ("htpasswd", 2..=2, |it, args| match args.text(0)? {
        user if user.contains(':') => Err("a user's name cannot hold a colon".to_owned()),
        user => Ok(string(format!("{user}:{}", hash(it, args.text(1)?)?))),
    }),
];

/// Each line has its own, so that a loop with more turns than before changes no other line's.
fn draw(session: &Session) -> impl Iterator<Item = u8> + use<> {
    let (key, mut ledger) = (hmac::Key::new(hmac::HMAC_SHA256, session.world.seed.as_bytes()), session.ledger());
    let line = ledger.line;
    let turn = *ledger.draws.entry(line).and_modify(|turns| *turns += 1).or_default();
    (0u64..).flat_map(move |block| hmac::sign(&key, format!("{line} {turn} {block}").as_bytes()).as_ref().to_vec())
}

fn few(count: usize) -> Result<usize, String> {
    if count > MAX_COUNT { Err(format!("it gives {MAX_COUNT} at most")) } else { Ok(count) }
}

fn letters(session: &Session, args: Args<'_>, fits: fn(&u8) -> bool) -> Answer {
    Ok(string(draw(session).filter(fits).take(few(args.count(0)?)?).map(char::from).collect::<String>()))
}

fn number(bytes: &mut impl Iterator<Item = u8>) -> u128 {
    bytes.take(16).fold(0, |sum, byte| sum << 8 | u128::from(byte))
}

fn below(bytes: &mut impl Iterator<Item = u8>, end: u64) -> u64 {
    (number(bytes) % u128::from(end)) as u64
}

fn hash(session: &Session, password: &str) -> Result<String, String> {
    if password.len() > 72 {
        return Err("a password may have 72 bytes at most".to_owned());
    }
    let hash = bcrypt::hash_with_salt(password.as_bytes(), BCRYPT_COST, number(&mut draw(session)).to_be_bytes());
    Ok(hash.map_err(|_| "the password cannot be hashed")?.format_for_version(bcrypt::Version::TwoA))
}
