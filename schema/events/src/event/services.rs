use crate::{
    AllocId, JobId, Namespace, NodeId, Timestamp,
    catalogue::{CheckResult, Instance},
    job::CheckStatus,
};

// `key` tells an allocation's instances apart, and `service` is the instance's name.
super::fields! {
    { alloc: AllocId, node: NodeId, namespace: Namespace, job: JobId }

    /// It is new, or takes the place of the one with its key.
    ServiceRegistered { at: Timestamp, instance: Box<Instance> }

    ServiceDeregistered { at: Timestamp, key: String, service: String }

    /// `health` is that of the whole instance from now on.
    ServiceCheckChanged { at: Timestamp, key: String, service: String, check: CheckResult, health: Option<CheckStatus> }

    /// An operator took it out of the catalogue, until it is registered again. Its checks go on.
    ServiceDeleted { key: String, service: String }
}
