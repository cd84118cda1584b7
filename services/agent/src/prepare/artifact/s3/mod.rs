//! Amazon's S3, and servers that speak like it.

mod keys;
mod signature;
#[cfg(test)]
mod tests;

use std::io;

use drayman_events::download::{self, Keys, Object, encode};

use self::signature::Request;
use super::{
    files::{Bucket, MAX_PAGE_BYTES, Page},
    http::{Client, Content, Headers, refusal},
    read_text,
};
use crate::environment::Variables;

const MAX_COMPLAINT_BYTES: u64 = 16 * 1024;

pub struct S3<'a> {
    client: &'a Client,
    origin: &'a str,
    /// The path to the bucket, which is empty if the origin names it.
    root: String,
    region: &'a str,
    headers: Headers,
    keys: Option<Keys>,
}

impl<'a> S3<'a> {
    pub fn new(
        client: &'a Client,
        Object { origin, bucket, .. }: &'a Object,
        download::S3 { region, is_virtual_host, login }: &'a download::S3,
        mut headers: Headers,
        inherited: &Variables,
    ) -> io::Result<Self> {
        // It is signed, so it is not left to the client.
        headers.insert("host".to_owned(), origin.rsplit('/').next().unwrap_or_default().to_owned());
        let root = if *is_virtual_host { String::new() } else { format!("/{}", encode(bucket)) };
        Ok(Self {
            client,
            origin,
            root,
            region,
            headers,
            keys: keys::find(login, inherited).map_err(io::Error::other)?,
        })
    }

    /// The parameters are in order of name.
    fn get(&self, path: String, parameters: &[(&str, Option<&str>)]) -> io::Result<Content> {
        let pairs = parameters.iter().filter_map(|(name, value)| Some(format!("{name}={}", encode((*value)?))));
        let mut request = Request { path, query: pairs.collect::<Vec<_>>().join("&"), headers: self.headers.clone() };
        self.keys.iter().for_each(|keys| request.sign(keys, self.region, drayman_bus::now()));
        let Request { path, query, headers } = request;
        let address = format!("{}{path}{}{query}", self.origin, if query.is_empty() { "" } else { "?" });
        // A signature holds for one host, and a redirect would take the session's token along.
        let mut response = self.client.ask(&address, &headers, 0)?;
        if response.status().is_success() {
            return Ok(response.into_body());
        }
        let complaint = read_text(response.body_mut(), MAX_COMPLAINT_BYTES).unwrap_or_default();
        // Its other parts may repeat the request, with the token.
        let code = elements(&complaint, "Code").next().map(|code| format!(", {code:.64?}"));
        let region = response.headers().get("x-amz-bucket-region").and_then(|region| region.to_str().ok());
        let advice = match region {
            Some(region) if region != self.region => format!("; the bucket is in the region {region:.32?}"),
            _ if self.keys.is_none() && response.status() == 403 => "; it was asked without credentials".to_owned(),
            _ => String::new(),
        };
        Err(refusal(&response, &(code.unwrap_or_default() + &advice)))
    }
}

impl Bucket for S3<'_> {
    fn open(&self, key: &str, version: Option<&str>) -> io::Result<Content> {
        let key = key.split('/').map(encode).collect::<Vec<_>>().join("/");
        self.get(format!("{}/{key}", self.root), &[("versionId", version)])
    }

    fn list(&self, prefix: &str, page: Option<&str>) -> io::Result<Page> {
        let path = if self.root.is_empty() { "/".to_owned() } else { self.root.clone() };
        let parameters = [("continuation-token", page), ("list-type", Some("2")), ("prefix", Some(prefix))];
        page_of(&read_text(self.get(path, &parameters)?, MAX_PAGE_BYTES)?)
    }
}

fn page_of(xml: &str) -> io::Result<Page> {
    let is_cut = elements(xml, "IsTruncated").any(|flag| flag == "true");
    let next = elements(xml, "NextContinuationToken").next().filter(|token| is_cut && !token.is_empty());
    if !xml.trim_end().ends_with("</ListBucketResult>") || (is_cut && next.is_none()) {
        return Err(io::Error::other("the server's list of objects is not whole"));
    }
    Ok(Page { keys: elements(xml, "Key").collect(), next })
}

/// The text of each element of that name. S3's hold neither attributes nor other elements.
fn elements(xml: &str, name: &str) -> impl Iterator<Item = String> {
    let tags = xml.split('<').filter_map(|tag| tag.split_once('>'));
    tags.filter(move |(tag, _)| *tag == name).map(|(_, text)| unescape(text))
}

fn unescape(text: &str) -> String {
    let meaning = |entity: &str| match entity {
        "amp" => Some('&'),
        "lt" => Some('<'),
        "gt" => Some('>'),
        "quot" => Some('"'),
        "apos" => Some('\''),
        _ => match entity.strip_prefix("#x") {
            Some(digits) => char::from_u32(u32::from_str_radix(digits, 16).ok()?),
            None => char::from_u32(entity.strip_prefix('#')?.parse().ok()?),
        },
    };
    let mut pieces = text.split('&');
    let mut plain = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let known = piece.split_once(';').and_then(|(entity, rest)| Some((meaning(entity)?, rest)));
        let (letter, rest) = known.unwrap_or(('&', piece));
        plain.extend([letter].into_iter().chain(rest.chars()));
    }
    plain
}
