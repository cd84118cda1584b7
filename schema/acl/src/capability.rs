//! The single things that a policy can allow.

use std::marker::PhantomData;

/// Valid wherever a policy or a capability is.
pub(crate) const DENY: &str = "deny";

/// For what is not named: nodes, agents and the operator's routes. Each includes those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    List,
    Read,
    Write,
}

/// One family of capabilities.
pub(crate) trait Kind: Copy + PartialEq + 'static {
    const NAMES: &[(&str, Self)];
    /// What each value of `policy` stands for.
    const POLICIES: &[(&str, &[Self])];
    /// The capabilities that bring others with them.
    const INCLUDES: &[(Self, &[Self])];

    fn bit(self) -> u64;
}

macro_rules! kinds {
    ($(
        $(#[$doc:meta])* $kind:ident { $($variant:ident $name:literal,)* }
        policies { $($policy:literal: [$($granted:ident),*],)* }
        includes { $($wide:ident: [$($narrow:ident),*],)* }
    )*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum $kind {
            $($variant,)*
        }

        impl Kind for $kind {
            const NAMES: &[(&str, Self)] = &[$(($name, Self::$variant),)*];
            const POLICIES: &[(&str, &[Self])] = &[$(($policy, &[$(Self::$granted),*]),)*];
            const INCLUDES: &[(Self, &[Self])] = &[$((Self::$wide, &[$(Self::$narrow),*]),)*];

            fn bit(self) -> u64 {
                1 << self as u8
            }
        }
    )*};
}

kinds! {
    /// Within a namespace. Those for features that Drayman lacks are here so that Nomad's policies apply unchanged.
    Capability {
        ListJobs "list-jobs",
        ParseJob "parse-job",
        ReadJob "read-job",
        SubmitJob "submit-job",
        DispatchJob "dispatch-job",
        ReadLogs "read-logs",
        ReadFs "read-fs",
        AllocExec "alloc-exec",
        AllocNodeExec "alloc-node-exec",
        AllocLifecycle "alloc-lifecycle",
        SentinelOverride "sentinel-override",
        CsiRegisterPlugin "csi-register-plugin",
        CsiWriteVolume "csi-write-volume",
        CsiReadVolume "csi-read-volume",
        CsiListVolume "csi-list-volume",
        CsiMountVolume "csi-mount-volume",
        HostVolumeCreate "host-volume-create",
        HostVolumeRegister "host-volume-register",
        HostVolumeRead "host-volume-read",
        HostVolumeWrite "host-volume-write",
        HostVolumeDelete "host-volume-delete",
        ListScalingPolicies "list-scaling-policies",
        ReadScalingPolicy "read-scaling-policy",
        ReadJobScaling "read-job-scaling",
        ScaleJob "scale-job",
        SubmitRecommendation "submit-recommendation",
        RegisterJob "register-job",
        RevertJob "revert-job",
        DeregisterJob "deregister-job",
        PurgeJob "purge-job",
        EvaluateJob "evaluate-job",
        PlanJob "plan-job",
        TagJobVersion "tag-job-version",
        StableJob "stable-job",
        ForcePeriodicJob "force-periodic-job",
        FailDeployment "fail-deployment",
        PauseDeployment "pause-deployment",
        PromoteDeployment "promote-deployment",
        UnblockDeployment "unblock-deployment",
        CancelDeployment "cancel-deployment",
        SetAllocHealthDeployment "set-alloc-health-deployment",
        GcAllocation "gc-allocation",
        PauseAllocation "pause-allocation",
        DeleteServiceRegistration "delete-service-registration",
    }
    policies {
        "read": [
            ListJobs, ParseJob, ReadJob, CsiListVolume, CsiReadVolume, HostVolumeRead,
            ReadJobScaling, ListScalingPolicies, ReadScalingPolicy
        ],
        "write": [
            ListJobs, ParseJob, ReadJob, CsiListVolume, CsiReadVolume, HostVolumeRead,
            ReadJobScaling, ListScalingPolicies, ReadScalingPolicy,
            SubmitJob, DispatchJob, ScaleJob, ReadLogs, ReadFs, AllocExec, AllocLifecycle,
            CsiMountVolume, CsiWriteVolume, HostVolumeCreate, SubmitRecommendation
        ],
        "scale": [ReadJob, ScaleJob, ReadJobScaling, ListScalingPolicies, ReadScalingPolicy, SubmitRecommendation],
    }
    includes {
        SubmitJob: [ParseJob, RegisterJob, DeregisterJob, PurgeJob, GcAllocation],
        SubmitJob: [RevertJob, StableJob, FailDeployment, PauseDeployment, PromoteDeployment, SetAllocHealthDeployment],
        PurgeJob: [DeregisterJob],
        ReadFs: [ReadLogs],
    }

    VariableCapability {
        List "list",
        Read "read",
        Write "write",
        Destroy "destroy",
    }
    policies {}
    includes { Read: [List], }

    PoolCapability {
        Read "read",
        Write "write",
        Delete "delete",
    }
    policies { "read": [Read], "write": [Read, Write, Delete], }
    includes {}

    VolumeCapability {
        MountReadOnly "mount-readonly",
        MountReadWrite "mount-readwrite",
    }
    policies { "read": [MountReadOnly], "write": [MountReadOnly, MountReadWrite], }
    includes { MountReadWrite: [MountReadOnly], }
}

/// What the rules for one name allow. A denial by any of them outweighs the rest.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Set<K> {
    bits: u64,
    denied: bool,
    kind: PhantomData<K>,
}

impl<K> Default for Set<K> {
    fn default() -> Self {
        Self { bits: 0, denied: false, kind: PhantomData }
    }
}

impl<K: Kind> Set<K> {
    pub const DENIED: Self = Self { bits: 0, denied: true, kind: PhantomData };

    pub fn of(capabilities: &[K]) -> Self {
        let included = K::INCLUDES.iter().filter(|(wide, _)| capabilities.contains(wide)).flat_map(|(_, more)| *more);
        Self { bits: capabilities.iter().chain(included).fold(0, |bits, it| bits | it.bit()), ..Self::default() }
    }

    pub fn add(&mut self, other: Self) {
        self.denied |= other.denied;
        self.bits = if self.denied { 0 } else { self.bits | other.bits };
    }

    pub fn has(self, capability: K) -> bool {
        self.bits & capability.bit() != 0
    }

    pub fn has_any(self) -> bool {
        self.bits != 0
    }
}
