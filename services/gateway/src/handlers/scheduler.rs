//! The scheduler's configuration. Only preemption can be set.

use axum::body::Body;
use drayman_events::{Command, Index, Preemption, RefusalKind};
use drayman_hcl::quote;
use drayman_state::State;
use serde_json::{Map, json};

use crate::{
    call::Call,
    http::{Failure, Fields, Outcome},
    page::Seen,
    routes::{BLOCKING, Route, routes},
    topics::Topic,
};

pub const ROUTES: &[Route] = routes! {
    Get "/v1/operator/scheduler/configuration" [BLOCKING] read  => Operator(Read);
    Put "/v1/operator/scheduler/configuration" ["cas"]    write => Operator(Write);
};

const ALGORITHM: &str = "binpack";

async fn read(call: Call) -> Outcome {
    let look =
        |state: &State| Seen::new((state.preemption(), state.preemption_index()), Some(state.preemption_index()));
    let Seen { value: (preemption, modified), index, .. } = call.watch(Topic::Everything, look).await?;
    let configuration = json!({
        "SchedulerAlgorithm": ALGORITHM,
        "PreemptionConfig": {
            "SystemSchedulerEnabled": preemption.system,
            "SysBatchSchedulerEnabled": preemption.sysbatch,
            "BatchSchedulerEnabled": preemption.batch,
            "ServiceSchedulerEnabled": preemption.service,
        },
        "MemoryOversubscriptionEnabled": true,
        "RejectJobRegistration": false,
        "PauseEvalBroker": false,
        "CreateIndex": modified.min(Index(1)),
        "ModifyIndex": modified,
    });
    let answer = json!({"SchedulerConfig": configuration, "Index": index, "KnownLeader": true, "LastContact": 0, "NextToken": ""});
    call.indexed(index, call.json(&answer))
}

/// As in Nomad, the body is the whole configuration: what it leaves out is off.
async fn write(call: Call, body: Body) -> Outcome {
    let (expect, mut fields) = (call.query.parsed("cas")?.map(Index), Fields::read(body).await?);
    let mut kinds = Fields::from(fields.take::<Map<_, _>>("PreemptionConfig")?);
    let preemption = Preemption {
        service: kinds.take("ServiceSchedulerEnabled")?,
        batch: kinds.take("BatchSchedulerEnabled")?,
        system: kinds.take("SystemSchedulerEnabled")?,
        sysbatch: kinds.take("SysBatchSchedulerEnabled")?,
    };
    let algorithm: String = fields.take("SchedulerAlgorithm")?;
    if !["", ALGORITHM].contains(&algorithm.as_str()) {
        return Err(Failure::invalid(format!(
            "the scheduler algorithm {} is not supported; there is only {ALGORITHM:?}, and a job's `spread` block",
            quote(&algorithm)
        )));
    }
    // Clients send every field, so this is no request to be refused.
    let warning = match fields.take::<Option<bool>>("MemoryOversubscriptionEnabled")? {
        Some(false) => "memory oversubscription cannot be turned off: a task's memory_max always applies",
        Some(true) | None => "",
    };
    // Clients send back what they have read.
    fields.take::<Index>("CreateIndex")?;
    fields.take::<Index>("ModifyIndex")?;
    kinds.finish().and(fields.finish())?;

    let answer = call.write(Command::ConfigureScheduler { preemption, expect }).await?;
    let updated = match answer.refused {
        Some(refused) if refused.kind == RefusalKind::Conflict && expect.is_some() => false,
        Some(refused) => return Err(refused.into()),
        None => true,
    };
    call.indexed(answer.index, call.json(&json!({"Updated": updated, "Index": answer.index, "Warnings": warning})))
}
