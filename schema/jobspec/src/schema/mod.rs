//! The terms in which `tables` describes a job.

pub(crate) mod drivers;
mod idle;
mod shorthand;
pub(crate) mod tables;

use drayman_hcl::{Entry, Report};

pub(crate) use idle::Idle;

use crate::Format;

/// One kind of block.
pub(crate) struct Table {
    /// What messages call it.
    pub noun: &'static str,
    /// The field that holds its name. In HCL, the block's label.
    pub label: Option<&'static str>,
    pub fields: &'static [Field],
    /// Whether a node fills in the `${...}` in its text fields.
    pub interpolated: bool,
    /// Rewrites the forms that only HCL has.
    pub expand: Option<fn(&mut Vec<Entry>, &mut Report<'_>)>,
}

/// Either name is empty if that format lacks the field.
pub(crate) struct Field {
    pub hcl: &'static str,
    pub api: &'static str,
    pub kind: Kind,
}

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Text,
    Integer,
    Flag,
    /// Nanoseconds, or text such as `30s`.
    Duration,
    TextList,
    TextMap,
    /// An object that is checked later, against the table of the task's driver.
    DriverOptions,
    /// A driver's map. It may be an object, blocks or a list of objects, and is shaped as a list of objects.
    OptionMap,
    /// A driver's blocks, which come in the same forms.
    OptionBlocks(&'static Table),
    Block(&'static Table),
    Blocks(&'static Table),
    /// Not implemented: refused unless it asks for nothing.
    Unbuilt(Idle),
    /// An old key: refused unless it is unset, with what to write instead.
    Replaced(&'static str),
    /// Nomad accepts it and does nothing with it. So do we, with a warning.
    Obsolete,
    /// A server's own note on a job, which clients send back with it.
    ServerSet,
}

impl Field {
    /// Its key in the shaped tree.
    pub fn key(&self) -> &'static str {
        if self.api.is_empty() { self.hcl } else { self.api }
    }

    pub fn name(&self, format: Format) -> &'static str {
        match format {
            Format::Hcl => self.hcl,
            Format::Json => self.api,
        }
    }

    /// For messages. JSON may have come from somebody's HCL by way of the stock CLI, so it gets both names.
    pub fn title(&self, format: Format) -> String {
        if self.hcl.is_empty() || self.hcl == self.api {
            format!("`{}`", self.api)
        } else if format == Format::Hcl || self.api.is_empty() {
            format!("`{}`", self.hcl)
        } else {
            format!("`{}` ({})", self.hcl, self.api)
        }
    }
}

impl Table {
    pub fn find(&self, name: &str, format: Format) -> Option<&'static Field> {
        let named = |field: &&Field| match format {
            Format::Hcl => field.hcl == name,
            Format::Json => field.api.eq_ignore_ascii_case(name),
        };
        self.fields.iter().find(named).filter(|_| !name.is_empty())
    }

    /// Where a block stands, as the start of a message: `group "web", task "nginx", logs: `.
    pub fn context(&self, outer: &str, name: Option<&str>) -> String {
        let outer = outer.strip_suffix(": ").map(|outer| format!("{outer}, ")).unwrap_or_default();
        let name = name.map(|name| format!(" {}", drayman_hcl::quote(name))).unwrap_or_default();
        format!("{outer}{}{name}: ", self.noun)
    }
}
