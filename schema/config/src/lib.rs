//! Nomad agent configuration files to validated settings.

mod apply;
mod draft;
mod eviction;
mod keys;
mod listing;
mod network;
mod quantity;
mod settings;
mod tasks;
#[cfg(test)]
mod tests;
mod values;

pub use drayman_hcl::Diagnostics;
use drayman_hcl::{Report, Source};
pub use listing::keys;
pub use network::{Cidr, HostNetwork};
pub use settings::{
    Acl, Backup, Client, ClientGc, Config, Discovery, DiscoverySource, DockerPlugin, DrainOnShutdown, Gc, HealthCheck,
    HeartbeatBrake, History, RawExecPlugin, Server, Tls,
};
pub use tasks::{Artifacts, HostIds, Users};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Loaded {
    pub config: Config,
    pub warnings: Diagnostics,
}

/// Reads files, each a name and its HCL or JSON. A later file overrides an earlier one key by key.
pub fn load(files: &[(String, Vec<u8>)]) -> Result<Loaded, Diagnostics> {
    let mut draft = draft::Draft::default();
    let (mut errors, mut warnings) = (Diagnostics::default(), Diagnostics::default());
    let mut gather = |findings| match findings {
        Ok(found) => warnings.append(found),
        Err(found) => errors.append(found),
    };
    let mut sources = Vec::new();
    for (name, bytes) in files {
        gather(Source::decode(name, bytes).and_then(|source| {
            let mut report = Report::new(Some(&source));
            let read = if source.is_json() { drayman_hcl::read_json } else { drayman_hcl::read_hcl1 };
            if let Some(content) = read(&source, &mut report) {
                apply::file(sources.len(), &content, &mut draft, &mut report);
            }
            let findings = report.finish();
            sources.push(source);
            findings
        }));
    }
    let (config, problems) = draft.finish();
    for (origin, problem) in problems {
        let mut report = Report::new(sources.get(origin.file));
        report.error(origin.place, problem);
        gather(report.finish());
    }
    if errors.is_empty() { Ok(Loaded { config, warnings }) } else { Err(errors) }
}
