//! The single things that a policy can allow.

use std::marker::PhantomData;

/// For what is not named: nodes, agents and the operator's routes. Each includes those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    List,
    Read,
    Write,
}

/// One family of capabilities.
pub(crate) trait Kind: Copy + 'static {
    const NAMES: &[(&str, Self)];

    fn bit(self) -> u64;
}

macro_rules! kinds {
    ($($(#[$doc:meta])* $kind:ident { $($variant:ident $name:literal,)* })*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum $kind {
            $($variant,)*
        }

        impl Kind for $kind {
            const NAMES: &[(&str, Self)] = &[$(($name, Self::$variant),)*];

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
    }
    VariableCapability {
        List "list",
        Read "read",
        Write "write",
        Destroy "destroy",
    }
    PoolCapability {
        Read "read",
        Write "write",
        Delete "delete",
    }
    VolumeCapability {
        MountReadOnly "mount-readonly",
        MountReadWrite "mount-readwrite",
    }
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
        Self { bits: capabilities.iter().fold(0, |bits, it| bits | it.bit()), ..Self::default() }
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
