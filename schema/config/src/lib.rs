//! Nomad agent configuration files to validated settings.

mod apply;
mod keys;
mod settings;
#[cfg(test)]
mod tests;
mod values;

pub use drayman_hcl::Diagnostics;
use drayman_hcl::{Report, Source};
pub use settings::{
    Client, Config, Discovery, DiscoverySource, DrainOnShutdown, Gc, HealthCheck, HeartbeatBrake, RawExecPlugin, Server,
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Loaded {
    pub config: Config,
    pub warnings: Diagnostics,
}

/// Reads files, each a name and its HCL or JSON. A later file overrides an earlier one key by key.
pub fn load(files: &[(String, Vec<u8>)]) -> Result<Loaded, Diagnostics> {
    let mut config = Config::default();
    let (mut errors, mut warnings) = (Diagnostics::default(), Diagnostics::default());
    let mut gather = |findings| match findings {
        Ok(found) => warnings.append(found),
        Err(found) => errors.append(found),
    };
    let mut ports_set_at = None;
    for (name, bytes) in files {
        gather(Source::decode(name, bytes).and_then(|source| {
            let mut report = Report::new(Some(&source));
            let read = if source.is_json() { drayman_hcl::read_json } else { drayman_hcl::read_hcl1 };
            let place = read(&source, &mut report).and_then(|file| apply::file(&file, &mut config, &mut report));
            let findings = report.finish();
            ports_set_at = place.map(|place| (source, place)).or(ports_set_at.take());
            findings
        }));
    }
    // The two ends may come from different files.
    let ports = config.client.dynamic_ports;
    if let Some((source, place)) = ports_set_at.filter(|_| ports.first > ports.last) {
        let mut report = Report::new(Some(&source));
        report
            .error(place, format!("`min_dynamic_port` ({}) is above `max_dynamic_port` ({})", ports.first, ports.last));
        gather(report.finish());
    }
    if errors.is_empty() { Ok(Loaded { config, warnings }) } else { Err(errors) }
}
