//! The flags that choose events by type and by place in the log.

use clap::builder::NonEmptyStringValueParser;

use super::when::{self, When};

#[derive(Debug, clap::Args)]
pub struct Stretch {
    /// Only events of these types, such as AllocEvicted,AllocLost; may repeat
    #[arg(long = "type", value_name = "TYPE", value_parser = NonEmptyStringValueParser::new())]
    types: Vec<String>,
    /// Start at this index, or at a time such as 2h, 03:00 or "2026-12-25 03:00"
    #[arg(long, visible_alias = "since", value_name = "INDEX|TIME", value_parser = when::typed)]
    pub from: Option<When>,
    /// End at this index or time
    #[arg(long, visible_alias = "until", value_name = "INDEX|TIME", value_parser = when::typed)]
    pub to: Option<When>,
}

impl Stretch {
    /// As the parameter `type` takes them.
    pub fn types(&self) -> Option<String> {
        (!self.types.is_empty()).then(|| self.types.join(","))
    }
}
