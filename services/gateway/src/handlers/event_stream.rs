//! event_stream

use crate::routes::{Route, routes};

pub const ROUTES: &[Route] = routes! {};
