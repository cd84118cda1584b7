//! Amazon's Signature Version 4, for a `GET` from S3.

use drayman_events::{Timestamp, download::Keys};
use ring::{digest, hmac};

use crate::prepare::artifact::http::Headers;

const ALGORITHM: &str = "AWS4-HMAC-SHA256";

/// In canonical form: escaped, with the parameters in order, and the headers' names in lower case.
pub struct Request {
    pub path: String,
    pub query: String,
    pub headers: Headers,
}

impl Request {
    pub fn sign(&mut self, keys: &Keys, region: &str, now: Timestamp) {
        let digits: String = now.to_string().chars().filter(char::is_ascii_digit).take(14).collect();
        let (day, clock) = digits.split_at(8);
        let (moment, nothing) = (format!("{day}T{clock}Z"), sha256(""));
        self.headers.insert("x-amz-date".to_owned(), moment.clone());
        self.headers.insert("x-amz-content-sha256".to_owned(), nothing.clone());
        self.headers.extend(keys.token.clone().map(|token| ("x-amz-security-token".to_owned(), token)));
        self.headers.remove("authorization");

        let names = self.headers.keys().map(String::as_str).collect::<Vec<_>>().join(";");
        let line = |(name, value): (_, &String)| {
            format!("{name}:{}\n", value.split_whitespace().collect::<Vec<_>>().join(" "))
        };
        let lines: String = self.headers.iter().map(line).collect();
        let request = sha256(&format!("GET\n{}\n{}\n{lines}\n{names}\n{nothing}", self.path, self.query));
        let scope = format!("{day}/{region}/s3/aws4_request");
        let statement = format!("{ALGORITHM}\n{moment}\n{scope}\n{request}");

        // Each part of the scope derives a key for the next, and the last signs.
        let step = |key: Vec<u8>, part: &str| {
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), part.as_bytes()).as_ref().to_vec()
        };
        let signature =
            hex::encode(scope.split('/').chain([&*statement]).fold(format!("AWS4{}", keys.secret).into_bytes(), step));
        let value = format!("{ALGORITHM} Credential={}/{scope}, SignedHeaders={names}, Signature={signature}", keys.id);
        self.headers.insert("authorization".to_owned(), value);
    }
}

fn sha256(text: &str) -> String {
    hex::encode(digest::digest(&digest::SHA256, text.as_bytes()))
}
