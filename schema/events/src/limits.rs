//! What a namespace lets its jobs use.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct NamespaceLimits {
    pub drivers: Permitted,
    pub network_modes: Permitted,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Permitted {
    /// Empty allows all that are not disabled.
    pub enabled: Vec<String>,
    pub disabled: Vec<String>,
}

impl NamespaceLimits {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl Permitted {
    pub fn allows(&self, name: &str) -> bool {
        let lists = |names: &[String]| names.iter().any(|listed| listed == name);
        (self.enabled.is_empty() || lists(&self.enabled)) && !lists(&self.disabled)
    }
}
