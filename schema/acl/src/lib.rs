//! Nomad's policy language, and the [`Grants`] that policies add up to. `docs/acl.md` is the manual.

mod capability;
mod grants;
mod patterns;
mod policy;
#[cfg(test)]
mod tests;

pub use capability::{Capability, Level, PoolCapability, VariableCapability, VolumeCapability};
pub use grants::Grants;
pub use policy::parse;
