//! One target for each parser.

mod archive;
mod documents;
mod export;
mod jobs;
mod phrases;
mod records;
mod templates;

use drayman_hcl::Diagnostics;

use crate::{Target, Verdict};

pub const TARGETS: &[Target] = &[
    records::RECORD,
    archive::SNAPSHOT,
    archive::SEGMENT,
    archive::AUDIT,
    export::EXPORT,
    jobs::JOB_HCL,
    jobs::JOB_JSON,
    jobs::INJECTION,
    documents::EXPRESSION,
    documents::CONFIG,
    documents::POLICY,
    templates::TEMPLATE,
    phrases::DURATION,
    phrases::QUANTITY,
    phrases::VERSION,
    phrases::CRON,
    phrases::FILTER,
    phrases::TIME,
    phrases::ARTIFACT,
];

/// A file of the repository.
macro_rules! file_of {
    ($path:literal) => {
        include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/../../", $path))
    };
}
use file_of;

fn samples<T: AsRef<[u8]>>(texts: impl IntoIterator<Item = T>) -> Vec<Vec<u8>> {
    texts.into_iter().map(|text| text.as_ref().to_vec()).collect()
}

/// A refusal says why, at a length that does not depend on the input, and cannot move a terminal's cursor.
fn judged<T>(outcome: &Result<T, Diagnostics>) -> Verdict {
    let Err(errors) = outcome else { return Verdict::Accepted };
    assert!(!errors.is_empty(), "a refusal without a reason");
    for message in errors.messages() {
        assert!(message.len() < 8 * 1024, "a message of {} bytes: {message:.300}", message.len());
    }
    let shown = errors.to_string();
    assert!(!shown.contains(|letter: char| letter.is_control() && !"\n\t".contains(letter)), "{shown:?}");
    Verdict::Refused
}
