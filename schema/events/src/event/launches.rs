use crate::{JobId, Namespace, Timestamp};

super::fields! {
    { namespace: Namespace, job: JobId }

    /// A periodic job has a new child, whose registration follows.
    JobLaunched {
        child: JobId,
        /// The time on its schedule. `None` if the launch was forced.
        due: Option<Timestamp>,
        /// The first of the earlier times that an outage let pass.
        missed_from: Option<Timestamp>,
    }

    /// A time on the schedule passes without a launch, because `child` has yet to end or was made in that second.
    JobLaunchSkipped { child: JobId, due: Timestamp }

    /// A parameterized job has a new child, whose registration follows.
    JobDispatched { child: JobId }
}
