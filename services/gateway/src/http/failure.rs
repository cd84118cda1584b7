use axum::{
    http::{StatusCode, header::RETRY_AFTER},
    response::{IntoResponse, Response},
};
use drayman_bus::{AskError, ReadError};
use drayman_events::{RefusalKind, Refused, wire::NodeError};
use drayman_jobspec::Diagnostics;

/// Answered as plain text, which clients print as it is.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Failure {
    pub status: StatusCode,
    pub message: String,
}

impl Failure {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    /// Clients match the whole text, such as `job not found`.
    pub fn foreign_token() -> Self {
        Self::invalid("the query parameter \"next_token\" is not one that this list gave")
    }

    pub fn missing(kind: &str) -> Self {
        Self::new(StatusCode::NOT_FOUND, format!("{kind} not found"))
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }

    /// In seconds. Not for a 503, after which a write may still take effect.
    pub fn retry_after(&self) -> Option<&'static str> {
        (self.status == StatusCode::TOO_MANY_REQUESTS).then_some("1")
    }

    /// A whole answer, for a connection whose request is never parsed.
    pub fn last_words(&self) -> String {
        let Self { status, message } = self;
        let retry = self.retry_after().map(|seconds| format!("retry-after: {seconds}\r\n")).unwrap_or_default();
        let headers = format!("connection: close\r\ncontent-type: text/plain\r\ncontent-length: {}", message.len());
        format!("HTTP/1.1 {status}\r\n{retry}{headers}\r\n\r\n{message}")
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.status, self.retry_after().map(|seconds| [(RETRY_AFTER, seconds)]), self.message).into_response()
    }
}

impl From<Refused> for Failure {
    fn from(refused: Refused) -> Self {
        let status = match refused.kind {
            RefusalKind::Invalid => StatusCode::BAD_REQUEST,
            RefusalKind::NotFound => StatusCode::NOT_FOUND,
            RefusalKind::Conflict => StatusCode::CONFLICT,
            RefusalKind::Forbidden => StatusCode::FORBIDDEN,
            RefusalKind::Deposed => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, refused.reason)
    }
}

impl From<AskError> for Failure {
    fn from(error: AskError) -> Self {
        let status = match error {
            AskError::Node(NodeError::NotFound(_)) => StatusCode::NOT_FOUND,
            AskError::Node(NodeError::Invalid(_)) => StatusCode::BAD_REQUEST,
            AskError::Node(NodeError::Forbidden(_)) => StatusCode::FORBIDDEN,
            AskError::Node(NodeError::Failed(_)) | AskError::Unreadable(_) => StatusCode::BAD_GATEWAY,
            AskError::Unanswered(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, error.to_string())
    }
}

impl From<Diagnostics> for Failure {
    fn from(diagnostics: Diagnostics) -> Self {
        Self::invalid(diagnostics.messages().join("\n"))
    }
}

macro_rules! internal {
    ($($error:ty),*) => {$(
        impl From<$error> for Failure {
            fn from(error: $error) -> Self {
                Self::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string())
            }
        }
    )*};
}

internal!(ReadError, serde_json::Error, tokio::task::JoinError);
