//! `format` and `formatlist`, whose verbs are like those of Go's `printf`.

use unicode_segmentation::UnicodeSegmentation;

use super::{Answer, Budget, Call, Data, STEP, encoding::json};
use crate::hcl2::number::float;

/// The most that Rust's own formatting takes is 65535.
const MAX_PRECISION: usize = 1000;

/// `%[flags][width][.precision][[index]]letter`
struct Verb<'a> {
    flags: &'a str,
    width: usize,
    precision: Option<usize>,
    index: Option<usize>,
    letter: char,
}

fn take_number(rest: &mut &str) -> Option<usize> {
    let (digits, after) = rest.split_at(rest.find(|letter: char| !letter.is_ascii_digit()).unwrap_or(rest.len()));
    *rest = after;
    (!digits.is_empty()).then(|| digits.parse().unwrap_or(usize::MAX))
}

fn take_sign(rest: &mut &str, sign: char) -> bool {
    rest.strip_prefix(sign).map(|after| *rest = after).is_some()
}

impl<'a> Verb<'a> {
    fn take(rest: &mut &'a str) -> Option<Self> {
        let flags;
        (flags, *rest) = rest.split_at(rest.find(|letter| !"+-# 0".contains(letter))?);
        let width = take_number(rest).unwrap_or(0);
        let precision = take_sign(rest, '.').then(|| take_number(rest).unwrap_or(0));
        let mut index = None;
        if take_sign(rest, '[') {
            index = Some(take_number(rest).filter(|_| take_sign(rest, ']'))?.checked_sub(1)?);
        }
        let letter = rest.chars().next().filter(|letter| take_sign(rest, *letter))?;
        Some(Self { flags, width, precision, index, letter })
    }

    fn has(&self, flag: char) -> bool {
        self.flags.contains(flag)
    }

    /// Zeros go between `sign` and `body`.
    fn pad(&self, sign: &str, body: &str) -> String {
        let missing = self.width.saturating_sub(sign.len() + body.graphemes(true).take(self.width).count());
        if self.has('-') {
            [sign, body, &" ".repeat(missing)].concat()
        } else if self.has('0') {
            [sign, &"0".repeat(missing), body].concat()
        } else {
            [&" ".repeat(missing), sign, body].concat()
        }
    }

    fn sign(&self, is_negative: bool) -> &'static str {
        let signs = [(is_negative, "-"), (self.has('+'), "+"), (self.has(' '), " ")];
        signs.into_iter().find_map(|(wanted, sign)| wanted.then_some(sign)).unwrap_or("")
    }

    fn show(&self, data: &Data) -> Answer<String> {
        let cut = || -> Answer<String> {
            let most = self.precision.filter(|most| *most > 0).unwrap_or(usize::MAX);
            Ok(data.text()?.graphemes(true).take(most).collect())
        };
        match (self.letter, data) {
            ('v', Data::Text(text)) if !self.has('#') => Ok(self.pad("", text)),
            ('v', Data::Number(number)) if !self.has('#') => Ok(self.pad("", &general(float(number), None))),
            ('v', _) => Ok(self.pad("", &json(data))),
            ('t', _) => Ok(data.flag()?.to_string()),
            ('s', _) => Ok(self.pad("", &cut()?)),
            ('q', _) => Ok(self.pad("", &json(&cut()?.into()))),
            _ if self.precision.is_some_and(|digits| digits > MAX_PRECISION) => {
                Err(format!("the precision may be {MAX_PRECISION} at most"))
            }
            ('b' | 'd' | 'o' | 'x' | 'X', _) => self.whole(data),
            ('e' | 'E' | 'f' | 'g' | 'G', _) => Ok(self.fraction(float(&data.number()?))),
            _ => Err("there is no such verb".to_owned()),
        }
    }

    fn whole(&self, data: &Data) -> Answer<String> {
        let number = data.number()?.as_i128().ok_or_else(|| data.expected("a whole number"))?;
        let (size, digits) = (number.unsigned_abs(), self.precision.unwrap_or(0));
        let (prefix, body) = match self.letter {
            'b' => ("0b", format!("{size:0digits$b}")),
            'o' => ("0", format!("{size:0digits$o}")),
            'x' => ("0x", format!("{size:0digits$x}")),
            'X' => ("0X", format!("{size:0digits$X}")),
            _ => ("", format!("{size:0digits$}")),
        };
        Ok(self.pad(&[self.sign(number < 0), if self.has('#') { prefix } else { "" }].concat(), &body))
    }

    fn fraction(&self, number: f64) -> String {
        let (size, digits) = (number.abs(), self.precision.unwrap_or(6));
        let body = match self.letter {
            'f' => format!("{size:.digits$}"),
            'e' | 'E' => with_exponent(&format!("{size:.digits$e}")),
            _ => general(size, self.precision),
        };
        self.pad(self.sign(number < 0.0), &if self.letter.is_uppercase() { body.to_uppercase() } else { body })
    }
}

fn split_exponent(scientific: &str) -> (&str, i32) {
    scientific.split_once('e').map_or((scientific, 0), |(mantissa, exponent)| (mantissa, exponent.parse().unwrap_or(0)))
}

fn with_exponent(scientific: &str) -> String {
    let (mantissa, exponent) = split_exponent(scientific);
    format!("{mantissa}e{exponent:+03}")
}

/// `%g`: an exponent only for what is very large or very small.
fn general(number: f64, precision: Option<usize>) -> String {
    let rounded =
        precision.and_then(|digits| format!("{number:.*e}", digits.max(1) - 1).parse().ok()).unwrap_or(number);
    let scientific = format!("{rounded:e}");
    let is_plain = (-4..precision.map_or(6, |digits| digits.max(1) as i32)).contains(&split_exponent(&scientific).1);
    if is_plain { rounded.to_string() } else { with_exponent(&scientific) }
}

pub(super) fn format(pattern: &str, args: &[Data], budget: &Budget) -> Answer<String> {
    budget.spend(STEP + pattern.len())?;
    let (mut out, mut rest, mut next, mut used) = (String::new(), pattern, 0, 0);
    while let Some((text, after)) = rest.split_once('%') {
        out.push_str(text);
        rest = after;
        let verb = Verb::take(&mut rest).ok_or("a `%` has no verb; write `%%` for the sign itself")?;
        if verb.letter == '%' {
            out.push('%');
            continue;
        }
        let at = verb.index.unwrap_or(next);
        let data = args.get(at).ok_or_else(|| format!("`%{}` has no argument left", verb.letter))?;
        (next, used) = (at + 1, used.max(at + 1));
        budget.spend(verb.width.saturating_add(data.weight() + verb.precision.unwrap_or(0).min(MAX_PRECISION)))?;
        out.push_str(&verb.show(data).map_err(|problem| format!("`%{}`: {problem}", verb.letter))?);
    }
    if used < args.len() {
        return Err(format!("the pattern uses {used} of the {} values", args.len()));
    }
    Ok(out + rest)
}

/// An argument that is no list goes into every row.
pub(super) fn formatlist(call: &Call<'_>) -> Answer {
    let (pattern, args) = (call.text(0)?, &call.args[1..]);
    let mut lengths = args.iter().filter_map(|arg| Some(arg.items().ok()?.len()));
    let rows = lengths.next().unwrap_or(1);
    if let Some(other) = lengths.find(|length| *length != rows) {
        return Err(format!("the lists differ in length: {rows} and {other}"));
    }
    let row = |at: usize| {
        call.budget.spend(args.len())?;
        let row: Vec<_> = args.iter().map(|arg| arg.items().map_or(arg, |items| &items[at]).clone()).collect();
        format(&pattern, &row, call.budget)
    };
    Ok(Data::list((0..rows).map(row).collect::<Answer<Vec<_>>>()?))
}
