//! An event as a sentence.

pub(crate) mod parts;
mod services;

use drayman_events::{
    Actor, AllocId, Cause, DrainPurpose, Event, JobKey, Logged, Namespace, Resources, Span, Timestamp,
};

use self::parts::{cleaned, drain_terms, listing, reclaimed, rights, shortfall, stopping, token, trigger};
use crate::words::{NodeNames, counted, ended, exited, lasting, node_called, quoted, who, with_reason};

/// Such as `web`, or `web (namespace staging)`.
pub(crate) fn job_called(key: &JobKey) -> String {
    if key.namespace == Namespace::default() {
        key.id.to_string()
    } else {
        format!("{} (namespace {})", key.id, key.namespace)
    }
}

/// It may hold users' text, which is not escaped. Times are told as lengths, so it reads the same in every time zone.
pub fn sentence(logged: &Logged, node_name: NodeNames) -> String {
    let about = logged.event.about();
    let named = logged.event.node_name().map(str::to_owned);
    let node = named.or_else(|| about.node.map(|id| node_called(id, node_name))).unwrap_or_default();
    let job = about.job.map(|(namespace, id)| job_called(&JobKey::new(namespace, id))).unwrap_or_default();
    let id = about.alloc.map(AllocId::short).unwrap_or_default();
    let alloc = || format!("Allocation {id} of {job} on {node}");
    let replica = |group: &str, slot: u32| format!("Allocation {id} of {job} on {node}, {group}[{slot}],");
    let task = |name: &str| format!("Task {name} of {job} ({id} on {node})");
    let service = |name: &str| format!("Service {name} of {job} ({id} on {node})");
    let deployment =
        || format!("Deployment {} of job {job}", logged.event.deployment().map(|id| id.short()).unwrap_or_default());
    let by = || who(&logged.actor, node_name);
    // An agent records a job or a placement only to tell the log what it has lost.
    let is_recount = matches!(logged.actor, Actor::Node(_));
    let until = |time: Timestamp| lasting(time.since(logged.time));

    let text = match &logged.event {
        Event::FormatLevelRaised(it) => format!("The log may now hold the events of format level {}", it.level),
        Event::EpochClaimed(it) => format!("A process took over as {}, with epoch {}", it.role, it.epoch),
        Event::BrakeEngaged(it) => {
            format!("{} of {} nodes fell silent together, so none is marked down for now", it.silent, it.nodes)
        }
        Event::BrakeReleased(_) => "Silent nodes are marked down again".to_owned(),
        Event::DiscoveryChanged(it) => format!("Discovery source {} {}", it.source, listing(&it.added, &it.dropped)),
        Event::DiscoveryHeld(it) => format!(
            "Discovery source {} {}; not applied, because {} of {} members would leave",
            it.source,
            listing(&it.added, &it.dropped),
            it.would_leave,
            it.members
        ),
        Event::DiscoveryStopped(_) => "Discovery was turned off, so agents register themselves again".to_owned(),
        Event::LogRestored(it) => format!(
            "The log was restored from an export that ends at index {}, {} earlier; what had followed is gone",
            it.to,
            lasting(logged.time.since(it.to_time))
        ),

        Event::PolicyApplied(it) => format!("Policy {} was written by {}", it.policy, by()),
        Event::PolicyDeleted(it) => format!("Policy {} was deleted by {}", it.policy, by()),
        Event::TokenCreated(it) if it.bootstrap => {
            format!("Access control was bootstrapped, with {}", token(it.token, &it.name))
        }
        Event::TokenCreated(it) => {
            let term = it.expires_at.map(|end| format!(", for {}", until(end))).unwrap_or_default();
            format!("{} created {} with {}{term}", by(), token(it.token, &it.name), rights(&it.rights))
        }
        Event::TokenUpdated(it) => format!("{} gave {} {}", by(), token(it.token, &it.name), rights(&it.rights)),
        Event::TokenDeleted(it) if it.expired => format!("The expired {} was collected", token(it.token, &it.name)),
        Event::TokenDeleted(it) => format!("{} deleted {}", by(), token(it.token, &it.name)),
        Event::NodeEnrolled(_) => format!("Node {node} was given a credential by {}", by()),
        Event::NodeCredentialRevoked(it) => {
            with_reason(format!("The credential of node {node} was revoked"), &it.reason)
        }
        Event::VariableWritten(it) => format!("Variable {} in {} was written by {}", it.path, it.namespace, by()),
        Event::VariableDeleted(it) => format!("Variable {} in {} was deleted by {}", it.path, it.namespace, by()),
        Event::NodePoolApplied(it) => format!("Node pool {} was written by {}", it.pool, by()),
        Event::NodePoolDeleted(it) => format!("Node pool {} was deleted by {}", it.pool, by()),
        Event::NamespaceLimited(it) => {
            format!("The drivers and networks that namespace {} allows were changed by {}", it.namespace, by())
        }
        Event::NamespaceApplied(it) => format!("Namespace {} was written by {}", it.namespace, by()),
        Event::NamespaceDeleted(it) => format!("Namespace {} was deleted by {}", it.namespace, by()),

        Event::NodeRegistered(it) => {
            let (Resources { cpu_mhz, memory_mb, disk_mb }, place) = (it.profile.capacity, &it.profile.datacenter);
            format!(
                "Node {node} registered in {place}, with {cpu_mhz} MHz, {memory_mb} MB of memory, {disk_mb} MB of disk"
            )
        }
        Event::NodeDown(it) if it.held => {
            format!("Node {node} is held down by an outside verdict, from {}{}", by(), quoted(&it.reason))
        }
        Event::NodeDown(it) => with_reason(format!("Node {node} was marked down"), &it.reason),
        Event::NodeDisconnected(it) => {
            with_reason(format!("Node {node} is out of reach, and is waited for {}", until(it.until)), &it.reason)
        }
        Event::NodeUp(_) => format!("Node {node} was heard from again"),
        Event::NodeRecounted(_) => format!("Node {node} has told the restored log of all that it runs"),
        Event::NodeVerdictLifted(_) => format!("The verdict that held node {node} down was lifted by {}", by()),
        Event::NodeLeft(it) => format!("Node {node} left, because {}", it.why),
        Event::NodeJoined(_) => format!("Node {node} joined the cluster"),
        Event::NodeRemoved(it) => format!("Node {node} was removed by {}{}", by(), quoted(&it.reason)),
        Event::NodeReadmitted(_) => format!("Node {node} was readmitted by {}", by()),
        Event::NodePurged(it) => {
            let tombstone = if it.keeps_tombstone { ", but is still removed" } else { "" };
            with_reason(format!("Node {node} was forgotten{tombstone}"), &it.reason)
        }
        Event::NodeEligibilityChanged(it) => {
            format!(
                "Node {node} was made {} for new work by {}",
                if it.eligible { "eligible" } else { "ineligible" },
                by()
            )
        }
        Event::NodeHealthChanged(it) => match &it.problem {
            Some(problem) => with_reason(format!("Node {node} is unhealthy, as its health command fails"), problem),
            None => format!("Node {node} is healthy again, as its health command passes"),
        },
        Event::NodeMetaSet(it) => {
            format!("Node {node} was given the metadata {} = {} by {}", it.key, parts::value(&it.value), by())
        }
        Event::NodeMetaUnset(it) => {
            let hiding = if it.hides_static { ", hiding its static value" } else { "" };
            format!("The metadata {} of node {node} was unset by {}{hiding}", it.key, by())
        }
        Event::NodeMetaReset(it) => format!("The metadata {} of node {node} follows its configuration again", it.key),
        Event::NodeDrainStarted(it) => {
            let why = match it.purpose {
                // It goes on after another that lay over it, so its actor is not the one who asked.
                DrainPurpose::Operator if matches!(logged.cause, Cause::Event(_)) => "an operator had asked".to_owned(),
                DrainPurpose::Operator => format!("{} asked", by()),
                purpose => purpose.to_string(),
            };
            let reason = if it.reason == why { String::new() } else { quoted(&it.reason) };
            format!("Node {node} began to drain, because {why}{reason}; {}", drain_terms(it))
        }
        Event::NodeDrainCompleted(_) => format!("Node {node} is drained: all the work that had to go has ended"),
        Event::NodeDrainCanceled(it) => {
            format!("The drain of node {node} was canceled by {}{}", by(), quoted(&it.reason))
        }
        Event::NodeDrainAbandoned(it) => with_reason(format!("The drain of node {node} was abandoned"), &it.reason),
        Event::NodePressureStarted(it) => format!(
            "Node {node} came under {} pressure, so it takes no new work: {}",
            it.breach.signal.resource(),
            it.breach.explain()
        ),
        Event::NodePressureEnded(it) => format!(
            "The {} pressure on node {node} is over: {} has stayed clear of its thresholds",
            it.signal.resource(),
            it.signal
        ),
        Event::NodeReclaimed(it) => format!("Node {node} cleaned up: {}", reclaimed(it)),
        Event::NodeTidied(it) => format!("Node {node} tidied up, because {}; {}", it.rule, cleaned(&it.cleaned)),

        Event::JobRegistered(_) if is_recount => {
            format!("Job {job} was listed as a stand-in: the log had lost it, and {} reported its work", by())
        }
        Event::JobRegistered(it) if it.version == 0 && it.spec.parent.is_some() => {
            format!("Job {job} was made as a copy of its parent")
        }
        Event::JobRegistered(it) => format!(
            "Job {job} was {} by {}: version {}, a {} job with {}",
            if it.version == 0 { "submitted" } else { "changed" },
            by(),
            it.version,
            it.spec.kind.name(),
            counted(it.spec.groups.len(), "group")
        ),
        Event::JobStopped(it) => {
            format!(
                "Job {job} was stopped by {}: version {}{}",
                by(),
                it.version,
                if it.purge { ", purged" } else { "" }
            )
        }
        Event::JobLaunched(it) => match (it.due, it.missed_from) {
            (None, _) => format!("Job {job} was made to launch {} by {}", it.child, by()),
            (Some(_), None) => format!("Job {job} launched {}, as its schedule says", it.child),
            (Some(due), Some(first)) => format!(
                "Job {job} launched {} after an outage, and passed over its times in the {} before that one",
                it.child,
                lasting(due.since(first))
            ),
        },
        Event::JobLaunchSkipped(it) => format!("Job {job} skipped a launch, because {} had not ended", it.child),
        Event::JobDispatched(it) => format!("Job {job} was dispatched by {}, as {}", by(), it.child),
        Event::JobVersionCollected(it) => format!("The version of job {job} from index {} was collected", it.job_index),
        Event::JobCollected(_) => format!("Job {job} was collected, with all its allocations"),

        Event::JobStabilitySet(it) => {
            format!(
                "Version {} of job {job} was marked {} by {}",
                it.version,
                if it.stable { "stable" } else { "unstable" },
                by()
            )
        }
        Event::JobReverted(it) => format!("Job {job} was reverted to version {} by {}", it.to, by()),
        Event::JobScaled(it) => {
            let what = match it.count {
                Some(count) => format!("was scaled from {} to {count}", it.previous),
                None if it.remark.is_error => "could not be scaled".to_owned(),
                None => "was left at its count".to_owned(),
            };
            format!("Group {} of job {job} {what} by {}{}", it.group, by(), quoted(&it.remark.message))
        }

        Event::DeploymentStarted(it) => {
            let groups: Vec<_> = it.groups.iter().map(parts::terms).collect();
            format!("{} began, for version {}: {}", deployment(), it.version, groups.join("; "))
        }
        Event::DeploymentPaused(_) => format!("{} was paused by {}", deployment(), by()),
        Event::DeploymentResumed(_) => {
            format!("{} was resumed by {}, and its deadlines start again", deployment(), by())
        }
        Event::DeploymentPromoted(it) => {
            let groups: Vec<_> = it.groups.iter().map(ToString::to_string).collect();
            format!("{} was promoted by {}, for {}", deployment(), by(), groups.join(", "))
        }
        Event::DeploymentSucceeded(_) => format!("{} succeeded", deployment()),
        Event::DeploymentFailed(it) => {
            let next = it.reverts_to.map(|version| format!("; the job goes back to version {version}"));
            format!("{} failed, because {}{}", deployment(), it.setback, next.unwrap_or_default())
        }
        Event::DeploymentCancelled(it) => {
            format!(
                "{} was cancelled, because the job was {}",
                deployment(),
                if it.job_stopped { "stopped" } else { "changed" }
            )
        }
        Event::DeploymentCollected(_) => format!("{} was collected", deployment()),
        Event::AllocHealthy(it) => format!("{} is healthy, for deployment {}", alloc(), it.deployment.short()),
        Event::AllocUnhealthy(it) => {
            format!("{} is unhealthy, for deployment {}, because {}", alloc(), it.deployment.short(), it.ailment)
        }
        Event::AllocPromoted(_) => format!("{} was promoted from canary to replica", alloc()),

        Event::EvalRequested(it) => {
            format!("Job {job} is due evaluation {}, because {}", it.eval.short(), trigger(it.trigger))
        }
        Event::EvalBlocked(it) => format!(
            "Job {job} has work that fits nowhere, under evaluation {}: {}",
            it.eval.short(),
            it.shortfalls.iter().map(shortfall).collect::<Vec<_>>().join("; ")
        ),
        Event::EvalCompleted(it) => {
            let rest = it.blocked_eval.map(|blocked| format!(", with work waiting under {}", blocked.short()));
            format!("Evaluation {} of job {job} is complete{}", it.eval.short(), rest.unwrap_or_default())
        }
        Event::EvalCanceled(it) => format!("Evaluation {} of job {job} has nothing left to wait for", it.eval.short()),
        Event::EvalCollected(it) => format!("Evaluation {} of job {job} was collected", it.eval.short()),

        Event::AllocPlaced(it) => {
            let Resources { cpu_mhz, memory_mb, .. } = it.resources;
            let ports: String = it.ports.iter().map(|port| format!(", port {} {}", port.label, port.port)).collect();
            let replacing = it.replaces.map(|old| format!(", replacing {}", old.short())).unwrap_or_default();
            let (group, slot) = (&it.group, it.slot);
            let how = if is_recount { "was missing from the log, and was found" } else { "was placed" };
            let how = if it.is_canary { "was placed as a canary" } else { how };
            format!(
                "Allocation {id} of {job} {how} on {node}{replacing}: {group}[{slot}], {cpu_mhz} MHz, {memory_mb} MB{ports}"
            )
        }
        Event::AllocUpdated(it) => format!("{} carries on under the job as of index {}", alloc(), it.job_index),
        Event::AllocStopRequested(it) => format!("{} was told to stop, because {}", alloc(), it.reason),
        Event::AllocEnded(it) => format!("{} {}", alloc(), ended(it.ending)),
        Event::AllocLost(it) => format!("{} is lost, because its node is down", replica(&it.group, it.slot)),
        Event::AllocFound(_) => format!("{} carries on, as its node is back", alloc()),
        Event::AllocUnknown(it) => {
            let wait = it.until.map_or_else(|| "without end".to_owned(), until);
            format!("{} is unknown, because its node is out of reach; it is waited for {wait}", alloc())
        }
        Event::AllocEvicted(it) => format!("{} was evicted {}", replica(&it.group, it.slot), it.eviction.explain()),
        Event::AllocPreempted(it) => format!(
            "{} of priority {}, was preempted for {}",
            replica(&it.group, it.slot),
            it.priority,
            parts::preemptor(&it.by)
        ),
        Event::AllocMoveStarted(it) => format!("{} is to move, as it no longer meets: {}", alloc(), it.misfit),
        Event::JobRebalanceStarted(_) => format!("A rebalance of job {job} was started by {}", by()),
        Event::JobRebalanceEnded(it) => {
            format!("The rebalance of job {job} is over, with {} out of place", counted(it.left as usize, "allocation"))
        }
        Event::SchedulerConfigured(it) => {
            format!("The scheduler was configured by {}: {}", by(), parts::preempting(it.preemption))
        }
        Event::AllocRescheduleDelayed(it) => format!("{} is to be replaced in {}", alloc(), until(it.until)),
        Event::AllocRescheduleDenied(_) => format!("{} will not be replaced: no reschedule attempt is left", alloc()),
        Event::AllocCollected(_) => format!("{} was collected", alloc()),

        Event::ServiceRegistered(it) => {
            format!("{} {}", service(&it.instance.name), services::registered(&it.instance))
        }
        Event::ServiceCheckChanged(it) => format!("{} {}", service(&it.service), services::check_changed(it)),
        Event::ServiceDeregistered(it) => format!("{} was deregistered", service(&it.service)),
        Event::ServiceDeleted(it) => format!("{} was taken out of the catalogue by {}", service(&it.service), by()),

        Event::TaskTemplated(it) => with_reason(format!("{} had news for its templates", task(&it.task)), &it.message),
        Event::TaskPreparing(it) => with_reason(format!("{} is being prepared", task(&it.task)), &it.message),
        Event::AllocRestartRequested(it) => {
            use drayman_events::intervention::Restarted;
            match &it.tasks {
                Restarted::Running => format!("{} was asked to restart by {}", alloc(), by()),
                Restarted::All => format!("{} was asked to run all of its tasks again by {}", alloc(), by()),
                Restarted::Task(name) => format!("{} was asked to restart by {}", task(name), by()),
            }
        }
        Event::AllocSignalRequested(it) => {
            let target = it.task.as_ref().map_or_else(alloc, |name| task(name));
            format!("{target} is to get {} from {}", it.signal, by())
        }
        Event::AllocExecRequested(it) => {
            let (kind, name) = it.action.as_ref().map_or(("", &it.command), |action| ("the action ", action));
            format!("{} is to run {kind}{} for {}", task(&it.task), parts::value(name), by())
        }
        Event::TaskSignalled(it) => format!("{} was sent {}", task(&it.task), it.signal),
        Event::TaskStarted(it) => format!("{} started", task(&it.task)),
        Event::TaskStartFailed(it) => with_reason(format!("{} could not start", task(&it.task)), &it.error),
        Event::TaskExited(it) => format!("{} {}", task(&it.task), exited(&it.exit)),
        Event::TaskRestarting(it) => format!("{} restarts in {}", task(&it.task), lasting(it.delay)),
        Event::TaskStopping(it) => {
            let delay = if it.delay == Span::ZERO { String::new() } else { format!(" in {}", lasting(it.delay)) };
            format!("{} is being stopped{delay}, {}", task(&it.task), stopping(&it.why))
        }
        Event::TaskEnded(it) => with_reason(format!("{} {}", task(&it.task), ended(it.ending)), &it.reason),
    };
    if text.ends_with('.') { text } else { text + "." }
}
