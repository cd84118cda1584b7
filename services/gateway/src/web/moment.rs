//! The moment that an address names.

use drayman_events::{Index, Span, Timestamp};
use drayman_hcl::quote;

use crate::http::Failure;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Moment {
    Index(Index),
    Time(Timestamp),
}

impl Moment {
    pub fn parse(text: &str, now: Timestamp) -> Result<Self, Failure> {
        let text = text.trim().trim_end_matches(" UTC");
        let index = text.trim_start_matches('#').parse().map(|index| Self::Index(Index(index))).ok();
        let time =
            || text.parse().or_else(|_| format!("{text}Z").parse()).or_else(|_| format!("{text}T00:00Z").parse());
        let ago = || text.parse().ok().map(|span| before(now, span));
        index.or_else(|| time().ok().or_else(ago).map(Self::Time)).ok_or_else(|| {
            Failure::invalid(format!(
                "{} is not a moment; give an event's index, a UTC time such as 2026-12-25 03:00, or an age such as 2h",
                quote(text)
            ))
        })
    }
}

pub fn before(time: Timestamp, span: Span) -> Timestamp {
    Timestamp::from_unix_nanos(time.unix_nanos().saturating_sub_unsigned(span.as_nanos()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_moment_is_an_index_a_time_or_an_age() {
        let parse = |text| Moment::parse(text, "2026-12-25T05:00:00Z".parse().unwrap());
        assert_eq!(parse("#812"), Ok(Moment::Index(Index(812))));
        for text in ["2026-12-25T04:00:00+01:00", "2026-12-25 03:00", "2026-12-25 03:00:00 UTC", "2h"] {
            assert_eq!(parse(text), Ok(Moment::Time("2026-12-25T03:00:00Z".parse().unwrap())), "{text}");
        }
        assert_eq!(parse("2026-12-25"), parse("5h"));
        assert!(parse("yesterday").is_err() && parse("-1").is_err());
    }
}
