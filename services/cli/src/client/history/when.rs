//! A point in a history, by this machine's clock and time zone.

pub use drayman_story::When;
use jiff::tz::TimeZone;

use crate::client::text;

pub fn typed(typed: &str) -> Result<When, String> {
    When::read(typed, text::now(), &TimeZone::system())
}
