//! Where a request carries its token.

use std::{fmt, sync::Arc};

use axum::http::{
    HeaderMap, Method,
    header::{AUTHORIZATION, COOKIE},
};
use drayman_events::{SecretHash, TokenId};

#[derive(Clone, PartialEq, Eq)]
pub struct Secret(Arc<str>);

impl Secret {
    pub const COOKIE: &str = "drayman_token";

    pub fn new(text: &str) -> Self {
        Self(text.trim().into())
    }

    pub fn random() -> Self {
        Self::new(&drayman_bus::random_id::<TokenId>().to_string())
    }

    /// A browser sends its cookie with requests that other sites cause, so the cookie counts only for reading.
    pub fn of_request(method: &Method, writes: bool, headers: &HeaderMap) -> Option<Self> {
        let texts = |name: &str| headers.get_all(name).into_iter().map(|it| String::from_utf8_lossy(it.as_bytes()));
        let given = |text: &str| Some(Self::new(text)).filter(|secret| !secret.0.is_empty());
        let bearer = |text: &str| given(text.split_once(' ').filter(|it| it.0.eq_ignore_ascii_case("bearer"))?.1);
        let cookie = |pair: &str| given(pair.trim().strip_prefix(Self::COOKIE)?.strip_prefix('=')?);
        let reads = !writes && matches!(*method, Method::GET | Method::HEAD);
        (texts("x-nomad-token").find_map(|text| given(&text)))
            .or_else(|| texts(AUTHORIZATION.as_str()).find_map(|text| bearer(&text)))
            .or_else(|| texts(COOKIE.as_str()).filter(|_| reads).find_map(|text| text.split(';').find_map(cookie)))
    }

    pub fn hash(&self) -> SecretHash {
        SecretHash::of(&self.0)
    }

    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("Secret")
    }
}
