use crate::{
    Document, EvalId, Index, Job, JobId, Namespace, Shortfall, Trigger,
    job::{REDACTED, Submission},
};

super::fields! {
    { namespace: Namespace, job: JobId }

    /// A new version of a job. This event's index names the version for good, as `job_index`.
    JobRegistered { version: u64, spec: Document<Job>, submission: Option<Document<Submission>> }

    /// A new version that differs from the last only in being stopped.
    JobStopped {
        version: u64,
        /// The API no longer shows the job.
        purge: bool,
        skip_shutdown_delay: bool,
    }

    /// The job is due a look from the scheduler.
    EvalRequested { eval: EvalId, trigger: Trigger }

    /// Work is waiting for room, under this evaluation.
    EvalBlocked { eval: EvalId, shortfalls: Vec<Shortfall> }

    EvalCompleted {
        eval: EvalId,
        /// Where the work that did not fit waits.
        blocked_eval: Option<EvalId>,
    }

    /// A blocked evaluation has nothing left to wait for.
    EvalCanceled { eval: EvalId }

    EvalCollected { eval: EvalId }

    JobVersionCollected { job_index: Index }

    /// A finished job is forgotten, with all its versions, evaluations and allocations.
    JobCollected {}
}

impl JobRegistered {
    /// `None` if it has none. The source text goes whole, since a password may be spelt there in any number of ways.
    pub(crate) fn without_passwords(&self) -> Option<Self> {
        let spec = self.spec.without_passwords()?;
        let submission = self.submission.as_ref().map(|submission| {
            Submission { source: REDACTED.to_owned(), format: submission.format.clone(), ..Submission::default() }
                .into()
        });
        Some(Self { spec: spec.into(), submission, ..self.clone() })
    }
}
