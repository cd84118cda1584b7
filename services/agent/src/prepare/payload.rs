//! A task's `dispatch_payload` block.

use std::io;

use super::site::{Owner, Site};
use crate::{core::StartError, driver::Launch};

/// Once, so that a restart finds the file as the task left it. A dispatch without a payload makes no file.
pub async fn write(launch: &Launch) -> Result<(), StartError> {
    let payload = launch.assignment.dispatch.as_ref().map(|it| it.payload.clone()).filter(|bytes| !bytes.is_empty());
    let (Some(file), Some(payload)) = (&launch.task.payload_file, payload) else { return Ok(()) };
    let site = |path: &str| Site::of(launch, path).map_err(|why| StartError::lasting(format!("the payload: {why}")));
    let (receipt, site) = (site("private/payload")?, site(&format!("local/{file}"))?);
    let written = crate::blocking(move || {
        if receipt.read().is_ok() {
            return Ok(());
        }
        site.write(&payload[..], 0o644, Owner::default())?;
        receipt.write(io::empty(), 0o600, Owner::default())
    });
    written.await.map_err(|error| StartError::from_io("cannot write the payload", &error))
}
