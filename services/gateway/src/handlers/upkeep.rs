//! Compacting, verifying, exporting and restoring the log.

use std::{sync::LazyLock, time::Duration};

use axum::{body::Body, http::StatusCode};
use drayman_bus::backup::{self, Export, Reached, RestoreError, RestoreOptions};
use drayman_events::{
    Span, subjects,
    wire::{CompactNow, Compacted},
};
use drayman_state::{Stamp, State};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::{
    call::Call,
    http::{
        Failure, Fields, Outcome, reply, spool,
        stream::{Limit, Slot, respond},
    },
    routes::{Route, routes},
};

pub const ROUTES: &[Route] = routes! {
    Put "/v1/drayman/log/compact" ["retention progress"] compact => Management;
    Get "/v1/drayman/log/verify"  ["progress"]           verify => Management;
    Get "/v1/drayman/log/export"  []                     export => Management;
    Put "/v1/drayman/log/restore" ["replace progress"]   restore => Management;
};

const COMPACTION_PATIENCE: Duration = Duration::from_secs(3600);
const RESTART_PATIENCE: Duration = Duration::from_secs(20);
const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);

/// Each holds a whole state.
static PASSES: LazyLock<Limit> = LazyLock::new(|| Limit::new("passes over the whole log", 4));

async fn compact(call: Call, body: Body) -> Outcome {
    Fields::expect_none(body).await?;
    let retention = call.query.parsed::<Span>("retention")?;
    let question = CompactNow { after: call.read(State::index).await?, retention };
    run(call, PASSES.claim()?, |call, _| async move {
        let answer: Result<Compacted, String> =
            call.ask("gc", subjects::COMPACT_NOW, &question, COMPACTION_PATIENCE).await?;
        Ok(json!(answer.map_err(|problem| Failure::new(StatusCode::INTERNAL_SERVER_ERROR, problem))?))
    })
    .await
}

async fn verify(call: Call) -> Outcome {
    run(call, PASSES.claim()?, |call, reached| async move {
        Ok(json!(backup::verify(&call.gateway.bus, &reached).await.map_err(unavailable)?))
    })
    .await
}

async fn export(call: Call) -> Outcome {
    let slot = PASSES.claim()?;
    let mut export = Export::begin(&call.gateway.bus, &Reached::default()).await.map_err(unavailable)?;
    Ok(respond("application/octet-stream", slot, |sink| async move {
        while let Some(part) = export.next_part().await.map_err(unavailable)? {
            sink.send(part).await;
        }
        Ok(())
    }))
}

async fn restore(call: Call, body: Body) -> Outcome {
    let (slot, replace) = (PASSES.claim()?, call.query.flag("replace")?);
    let file = spool(body).await?;
    call.caller.confirm(&call.gateway).await?;
    run(call, slot, move |call, reached| async move {
        let before = last_restore(&call).await;
        // A caller that goes away must not cut the switch short.
        let (bus, options) = (call.gateway.bus.clone(), RestoreOptions { replace, replicas: None });
        let restored = tokio::spawn(async move { backup::restore(&bus, file, options, &reached).await });
        let summary = restored.await?.map_err(|error| {
            let status = match error {
                RestoreError::Damaged(_) => StatusCode::BAD_REQUEST,
                RestoreError::NotEmpty(_) => StatusCode::CONFLICT,
                RestoreError::Failed(_) => StatusCode::SERVICE_UNAVAILABLE,
            };
            Failure::new(status, error.to_string())
        })?;
        // So that the caller's next read shows it. It is done even if no recorder is there to say so.
        let is_new = |now: Stamp| Some(now) != before && now.index == summary.last_index.next();
        let shown = async {
            while !last_restore(&call).await.is_some_and(is_new) {
                sleep(Duration::from_millis(20)).await;
            }
        };
        _ = timeout(RESTART_PATIENCE, shown).await;
        Ok(json!(summary))
    })
    .await
}

async fn last_restore(call: &Call) -> Option<Stamp> {
    call.read(|state| state.cluster().restored).await.ok()?
}

fn unavailable(error: anyhow::Error) -> Failure {
    Failure::unavailable(format!("{error:#}"))
}

/// With `progress`, the answer is lines of JSON, so that no timeout on the way takes long work for silence.
async fn run<F>(call: Call, slot: Slot, work: impl FnOnce(Call, Reached) -> F) -> Outcome
where
    F: Future<Output = Result<Value, Failure>> + Send + 'static,
{
    let (query, reached) = (call.query.clone(), Reached::default());
    let mut work = Box::pin(work(call, reached.clone()));
    if !query.flag("progress")? {
        return reply::json(&query, &work.await?);
    }
    Ok(respond("application/x-ndjson", slot, |sink| async move {
        let last = loop {
            match timeout(PROGRESS_INTERVAL, &mut work).await {
                Ok(Ok(result)) => break json!({"result": result}),
                Ok(Err(failure)) => break json!({"error": failure.message}),
                Err(_) => sink.send(format!("{}\n", json!({"reached": reached.get()}))).await,
            }
        };
        sink.send(format!("{last}\n")).await;
        Ok(())
    }))
}
