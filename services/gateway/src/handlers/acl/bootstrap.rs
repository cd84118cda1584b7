//! The first management token, which is made for whoever asks first.

use std::io::ErrorKind;

use axum::{body::Body, http::StatusCode};
use drayman_events::{AccessChange, Index, NewToken, Rights, TokenId};

use super::tokens;
use crate::{
    access::Secret,
    call::Call,
    http::{Failure, Fields, Outcome},
};

/// In the gateway's data directory. Being able to write it there stands in for a token.
const RESET_FILE: &str = "acl-bootstrap-reset";

pub async fn run(call: Call, body: Body) -> Outcome {
    // The recorder checks this too, but logs what it refuses, and this route is open to anybody.
    let reset = call.read(|state| state.cluster().bootstrapped).await?;
    if let Some(earlier) = reset {
        check_reset(&call, earlier).await?;
    }
    let mut fields = Fields::read_if_any(body).await?;
    let secret = match fields.take::<String>("BootstrapSecret")?.trim() {
        "" => Secret::random(),
        given if given.parse::<TokenId>().is_ok() => Secret::new(given),
        _ => return Err(Failure::invalid("the field \"BootstrapSecret\" must be a UUID")),
    };
    fields.finish()?;
    let token = NewToken {
        id: drayman_bus::random_id(),
        name: "Bootstrap Token".to_owned(),
        rights: Rights::Management,
        global: true,
        lifetime: None,
        secret_hash: secret.hash(),
    };
    let made = tokens::write_and_show(&call, token.id, AccessChange::Bootstrap { token, reset }, Some(&secret)).await?;
    // Its index would be right again after the restore of an earlier backup.
    if let Some(folder) = call.gateway.access.folder.as_ref().filter(|_| reset.is_some())
        && let Err(error) = tokio::fs::remove_file(folder.join(RESET_FILE)).await
    {
        tracing::warn!("cannot remove {RESET_FILE} from {}, so remove it yourself: {error}", folder.display());
    }
    Ok(made)
}

async fn check_reset(call: &Call, earlier: Index) -> Result<(), Failure> {
    let done = format!("ACL bootstrap already done (reset index: {earlier})");
    let Some(folder) = &call.gateway.access.folder else { return Err(Failure::invalid(done)) };
    match tokio::fs::read_to_string(folder.join(RESET_FILE)).await {
        Ok(text) if text.trim().parse() == Ok(earlier.0) => Ok(()),
        Ok(_) => Err(Failure::invalid(format!("{done}, and the file {RESET_FILE} holds another index"))),
        Err(error) if error.kind() == ErrorKind::NotFound => Err(Failure::invalid(done)),
        Err(error) => {
            Err(Failure::new(StatusCode::INTERNAL_SERVER_ERROR, format!("cannot read {RESET_FILE}: {error}")))
        }
    }
}
