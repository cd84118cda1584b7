//! The terms in which the tables describe a job.

mod connect;
pub(crate) mod drivers;
mod files;
mod foreign;
mod idle;
mod services;
mod shorthand;
pub(crate) mod tables;

use drayman_hcl::{Entry, Report};

pub(crate) use self::{foreign::NO_CSI, idle::Idle};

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
#[derive(Clone, Copy)]
pub(crate) struct Field {
    pub hcl: &'static str,
    pub api: &'static str,
    pub kind: Kind,
    pub support: Support,
}

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Text,
    Integer,
    Flag,
    /// Nanoseconds, or text such as `30s`.
    Duration,
    TextList,
    IntegerList,
    TextMap,
    TextListMap,
    /// An object with any content. A task's `config` is checked later, against the table of its driver.
    Options,
    /// Any value.
    Opaque,
    /// A driver's map. It may be an object, blocks or a list of objects, and is shaped as a list of objects.
    OptionMap,
    /// A driver's blocks, which come in the same forms.
    OptionBlocks(&'static Table),
    Block(&'static Table),
    Blocks(&'static Table),
    /// Labelled blocks, which the API has as an object with the labels as keys.
    BlockMap(&'static Table),
}

#[derive(Clone, Copy)]
pub(crate) enum Support {
    Built,
    /// Refused, with this advice, unless it asks for nothing.
    Lacking(Idle, &'static str),
    /// The job runs the same without it. Unless it asks for nothing, it gets a warning that ends with this.
    Inert(Idle, &'static str),
    /// A server's own note on a job, which clients send back with it.
    ServerSet,
}

const fn field(hcl: &'static str, api: &'static str, kind: Kind) -> Field {
    Field { hcl, api, kind, support: Support::Built }
}

const fn server_set(api: &'static str) -> Field {
    Field { support: Support::ServerSet, ..field("", api, Kind::Opaque) }
}

const fn table(noun: &'static str, fields: &'static [Field]) -> Table {
    Table { noun, label: None, fields, interpolated: false, expand: None }
}

/// A table whose text may hold `${...}`.
const fn interpolated(noun: &'static str, fields: &'static [Field]) -> Table {
    Table { interpolated: true, ..table(noun, fields) }
}

impl Field {
    const fn lacking(self, advice: &'static str) -> Self {
        self.lacking_unless(Idle::Unset, advice)
    }

    const fn lacking_unless(self, idle: Idle, advice: &'static str) -> Self {
        Self { support: Support::Lacking(idle, advice), ..self }
    }

    const fn inert(self, why: &'static str) -> Self {
        self.inert_unless(Idle::EMPTY, why)
    }

    const fn inert_unless(self, idle: Idle, why: &'static str) -> Self {
        Self { support: Support::Inert(idle, why), ..self }
    }

    const fn obsolete(self) -> Self {
        self.inert("it is obsolete")
    }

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
    const fn labelled(self, key: &'static str) -> Self {
        Self { label: Some(key), ..self }
    }

    const fn expanded(self, expand: fn(&mut Vec<Entry>, &mut Report<'_>)) -> Self {
        Self { expand: Some(expand), ..self }
    }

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
