//! Which of two agents with one identity must exit.

use drayman_events::{Span, wire::Twin};

/// Closer than this, a message's time under way could make each think itself the elder.
const TIE: Span = Span::from_millis(100);

/// `own` is as of now. A late message understates the other's age, so it never makes the elder yield.
pub fn must_yield(own: &Twin, other: &Twin) -> bool {
    if own.running_for.as_nanos().abs_diff(other.running_for.as_nanos()) < TIE.as_nanos() {
        own.session < other.session
    } else {
        own.running_for < other.running_for
    }
}
