//! The types of Go's that have methods here. A method's first argument is its owner, which its count leaves out.

use drayman_events::NodeId;
use gotmpl::Value;
use jiff::ZonedDateTime;

use super::{Function, cluster, sockaddr, sprig::semver, time};
use crate::Interface;

pub(crate) enum Kind {
    Time(ZonedDateTime),
    /// In nanoseconds.
    Duration(i64),
    Version(semver::Version),
    Interface(Interface),
    /// What `node` gives.
    Node(NodeId),
    /// What `service` lists.
    Instance,
}

const OF_LIST: &[Function] = &[("Contains", 1..=1, |_, args| Ok(Value::Bool(args.list(0)?.contains(args.value(1)))))];

fn find(methods: &'static [Function], name: &str) -> Option<&'static Function> {
    methods.iter().find(|method| method.0 == name)
}

impl Kind {
    pub fn method(&self, name: &str) -> Option<&'static Function> {
        let methods = match self {
            Self::Time(_) => time::OF_TIME,
            Self::Duration(_) => time::OF_DURATION,
            Self::Version(_) => semver::METHODS,
            Self::Interface(_) => sockaddr::METHODS,
            Self::Node(_) => cluster::OF_NODE,
            Self::Instance => cluster::OF_INSTANCE,
        };
        find(methods, name)
    }
}

/// For a value that is of no [`Kind`].
pub(crate) fn of_plain(owner: &Value, name: &str) -> Option<&'static Function> {
    find(OF_LIST, name).filter(|_| matches!(owner, Value::List(_)))
}

pub(crate) fn with_arguments() -> impl Iterator<Item = &'static str> {
    [OF_LIST, time::OF_TIME, semver::METHODS].into_iter().flatten().filter(|it| *it.1.end() > 0).map(|it| it.0)
}
