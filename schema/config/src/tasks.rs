//! What a node lets its tasks download, and as whom they may run.

use std::ops::RangeInclusive;

use drayman_events::Span;

/// `client { artifact }`. Zero sets no limit.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Artifacts {
    pub http_read_timeout: Span,
    pub http_max_bytes: u64,
    pub git_timeout: Span,
    pub hg_timeout: Span,
    pub s3_timeout: Span,
    pub gcs_timeout: Span,
    pub max_unpacked_files: u64,
    pub max_unpacked_bytes: u64,
    /// Variables of the agent's that downloads may use, besides the usual ones. Any job may then use what they hold.
    pub variables: Vec<String>,
}

impl Default for Artifacts {
    fn default() -> Self {
        Self {
            http_read_timeout: Span::from_secs(1800),
            http_max_bytes: 100_000_000_000,
            git_timeout: Span::from_secs(1800),
            hg_timeout: Span::from_secs(1800),
            s3_timeout: Span::from_secs(1800),
            gcs_timeout: Span::from_secs(1800),
            max_unpacked_files: 4096,
            max_unpacked_bytes: 100_000_000_000,
            variables: Vec::new(),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Users {
    /// `user.denylist`, which holds for the drivers in `user.checked_drivers`.
    pub denied: Vec<String>,
    pub checked_drivers: Vec<String>,
    pub denied_to_exec: HostIds,
    pub denied_to_raw_exec: HostIds,
}

/// A plugin's `denied_host_uids` and `denied_host_gids`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct HostIds {
    pub uids: Vec<RangeInclusive<u32>>,
    pub gids: Vec<RangeInclusive<u32>>,
}

impl Default for Users {
    fn default() -> Self {
        Self {
            denied: vec!["root".to_owned()],
            checked_drivers: vec!["exec".to_owned()],
            denied_to_exec: HostIds::default(),
            denied_to_raw_exec: HostIds::default(),
        }
    }
}
