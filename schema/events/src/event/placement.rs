use crate::{AllocId, EvalId, GroupName, JobId, Misfit, Namespace, NodeId, Preemption, Preemptor};

super::fields! {
    {}

    SchedulerConfigured { preemption: Preemption }
}

super::fields! {
    { namespace: Namespace, job: JobId }

    /// Allocations that are out of place are to move. The evaluation keeps count.
    JobRebalanceStarted { eval: EvalId }

    JobRebalanceEnded {
        eval: EvalId,
        /// How many allocations are still out of place.
        left: u32,
    }
}

super::fields! {
    { alloc: AllocId, node: NodeId, namespace: Namespace, job: JobId }

    /// It is to stop, so that work of a higher priority can have its room on the node called `name`.
    AllocPreempted { name: String, group: GroupName, slot: u32, priority: u8, by: Preemptor }

    /// The rebalance of that evaluation moves it. The next event places its replacement.
    AllocMoveStarted { eval: EvalId, misfit: Misfit }
}
