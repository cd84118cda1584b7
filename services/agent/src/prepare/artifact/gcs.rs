//! Google Cloud Storage, through its JSON API.

use std::io::{self, Read};

use drayman_events::download::{Object, encode};
use serde::Deserialize;

use super::{
    files::{Bucket, MAX_PAGE_BYTES, Page},
    http::{Client, Content, Headers},
};
use crate::environment::Variables;

/// The node's token goes to no other, since whoever gets it can use it.
const GOOGLE: [&str; 2] = ["https://storage.googleapis.com", "https://www.googleapis.com"];

pub struct Gcs<'a> {
    client: &'a Client,
    objects: String,
    headers: Headers,
}

impl<'a> Gcs<'a> {
    pub fn new(
        client: &'a Client,
        Object { origin, bucket, .. }: &Object,
        mut headers: Headers,
        inherited: &Variables,
    ) -> Self {
        if let Some(token) = node_token(origin, inherited) {
            headers.entry("authorization".to_owned()).or_insert_with(|| format!("Bearer {token}"));
        }
        Self { client, objects: format!("{origin}/storage/v1/b/{}/o", encode(bucket)), headers }
    }
}

fn node_token<'v>(origin: &str, inherited: &'v Variables) -> Option<&'v String> {
    inherited.get("GOOGLE_OAUTH_ACCESS_TOKEN").filter(|_| GOOGLE.contains(&origin))
}

fn parameter(name: &str, value: Option<&str>) -> String {
    value.map(|value| format!("&{name}={}", encode(value))).unwrap_or_default()
}

impl Bucket for Gcs<'_> {
    fn open(&self, key: &str, version: Option<&str>) -> io::Result<Content> {
        let address = format!("{}/{}?alt=media{}", self.objects, encode(key), parameter("generation", version));
        self.client.get(&address, &self.headers)
    }

    fn list(&self, prefix: &str, page: Option<&str>) -> io::Result<Page> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Listing {
            #[serde(default)]
            items: Vec<Item>,
            next_page_token: Option<String>,
        }
        #[derive(Deserialize)]
        struct Item {
            name: String,
        }

        let address = format!("{}?prefix={}{}", self.objects, encode(prefix), parameter("pageToken", page));
        let body = io::BufReader::new(self.client.get(&address, &self.headers)?.take(MAX_PAGE_BYTES));
        let listing: Listing = serde_json::from_reader(body)
            .map_err(|error| io::Error::other(format!("the server's list of objects cannot be read: {error}")))?;
        let keys = listing.items.into_iter().map(|item| item.name).collect();
        Ok(Page { keys, next: listing.next_page_token.filter(|token| !token.is_empty()) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nodes_token_is_only_for_google() {
        let inherited = Variables::from([("GOOGLE_OAUTH_ACCESS_TOKEN".to_owned(), "t".to_owned())]);
        let origins = ["https://www.googleapis.com", "http://www.googleapis.com", "https://www.googleapis.com.example"];
        assert_eq!(origins.map(|origin| node_token(origin, &inherited).is_some()), [true, false, false]);
    }
}
