use base64::{Engine, engine::general_purpose::STANDARD};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::{Answer, Call, Data, Function, STEP, yaml_decode, yaml_encode};
use crate::{hcl2::number, quote};

pub(super) const ALL: &[Function] = &[
    ("base64decode", 1..=1, |call| utf8(from_base64(&call.text(0)?)?)),
    ("base64encode", 1..=1, |call| Ok(to_base64(call.text(0)?.as_bytes()))),
    ("csvdecode", 1..=1, csvdecode),
    ("jsondecode", 1..=1, |call| {
        let parsed = serde_json::from_str::<serde_json::Value>(&document(call)?);
        Ok(Data::from(&parsed.map_err(|error| format!("this is not JSON: {error}"))?))
    }),
    ("jsonencode", 1..=1, |call| Ok(json(&call.args[0]).into())),
    ("urlencode", 1..=1, |call| {
        const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~').remove(b' ');
        Ok(utf8_percent_encode(&call.text(0)?, ESCAPED).to_string().replace(' ', "+").into())
    }),
    ("yamldecode", 1..=1, |call| yaml_decode::decode(&document(call)?, call.budget)),
    ("yamlencode", 1..=1, |call| {
        // Every line may be indented as far as the deepest.
        call.budget.spend(call.args[0].weight().saturating_mul(call.args[0].depth()))?;
        Ok(yaml_encode::encode(&call.args[0]).into())
    }),
];

/// The text to decode. Two bytes of it can make an element.
fn document(call: &Call<'_>) -> Answer<String> {
    let text = call.text(0)?;
    call.budget.spend(text.len() * STEP / 2)?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

pub(super) fn to_base64(bytes: &[u8]) -> Data {
    STANDARD.encode(bytes).into()
}

pub(super) fn from_base64(text: &str) -> Answer<Vec<u8>> {
    STANDARD.decode(text.replace(['\r', '\n'], "")).map_err(|_| format!("{} is not Base64", quote(text)))
}

pub(super) fn utf8(bytes: Vec<u8>) -> Answer {
    String::from_utf8(bytes).map(Data::from).map_err(|_| "the result is not text in UTF-8".to_owned())
}

/// As Go writes it: with what could close an HTML tag escaped.
pub(super) fn json(data: &Data) -> String {
    let string = |text: &str| {
        let quoted = serde_json::Value::from(text).to_string();
        let escape = |text: String, sign: char| text.replace(sign, &format!("\\u{:04x}", u32::from(sign)));
        ['<', '>', '&', '\u{2028}', '\u{2029}'].into_iter().fold(quoted, escape)
    };
    match data {
        Data::Null => "null".to_owned(),
        Data::Bool(flag) => flag.to_string(),
        Data::Number(given) => number::text(given),
        Data::Text(text) => string(text),
        Data::Sequence(_, items) => format!("[{}]", items.content.iter().map(json).collect::<Vec<_>>().join(",")),
        Data::Mapping(_, members) => {
            let members = members.content.iter().map(|(key, member)| format!("{}:{}", string(key), json(member)));
            format!("{{{}}}", members.collect::<Vec<_>>().join(","))
        }
    }
}

fn csvdecode(call: &Call<'_>) -> Answer {
    let text = document(call)?.replace("\r\n", "\n");
    let mut records = csv::ReaderBuilder::new().has_headers(false).from_reader(text.as_bytes()).into_records();
    let header = records.next().ok_or("there is no header line")?.map_err(|error| error.to_string())?;
    let mut seen = std::collections::BTreeSet::new();
    if let Some(name) = header.iter().find(|name| !seen.insert(*name)) {
        return Err(format!("two columns have the name {}", quote(name)));
    }
    let rows = records.map(|record| {
        let record = record.map_err(|error| error.to_string())?;
        let row = Data::object(header.iter().map(str::to_owned).zip(record.iter().map(Data::from)));
        call.budget.spend(row.weight()).map(|()| row)
    });
    Ok(Data::list(rows.collect::<Answer<Vec<_>>>()?))
}
