//! Nomad's pool files: a `node_pool` block, or a pool as the API shows it.

use std::path::Path;

use anyhow::{Result, anyhow};
use drayman_hcl::{Entry, Inputs, Node, Report, Source, Value, did_you_mean, quote};

use crate::client::{job::JobFile, model::Pool};

/// Nomad's default `node_identity_ttl`, as files and the API spell it.
const DEFAULT_TTL: [&str; 5] = ["", "0", "24h", "24h0m0s", "86400000000000"];

/// Whether the argument is meant as a file, even one that is missing, and not as a pool's name.
pub fn is_meant(argument: &str) -> bool {
    let looks_so = argument.contains('/') || [".hcl", ".json"].iter().any(|ending| argument.ends_with(ending));
    argument == "-" || looks_so || Path::new(argument).is_file()
}

pub fn read(path: &Path) -> Result<Pool> {
    let JobFile { name, bytes } = JobFile::read(path)?;
    let source = Source::decode(&name, &bytes).map_err(|found| anyhow!("{found}"))?;
    let mut report = Report::new(Some(&source));
    let pool = if source.is_json() {
        drayman_hcl::read_json(&source, &mut report).map(|body| pool(String::new(), &body, &mut report))
    } else {
        drayman_hcl::read_hcl2(&source, &Inputs::default(), &mut report).and_then(|file| block(&file, &mut report))
    };
    report.finish_with(pool).map(|(pool, _)| pool).map_err(|found| anyhow!("{found}"))
}

fn block(file: &Node, report: &mut Report<'_>) -> Option<Pool> {
    if let [Entry { key, labels, node }] = file.entries()
        && let ("node_pool", Some([name])) = (key.text.as_str(), labels.as_deref())
    {
        return Some(pool(name.text.clone(), node, report));
    }
    report.error(file.place, "a pool file holds one block").help("write: node_pool \"NAME\" { ... }");
    None
}

fn pool(name: String, body: &Node, report: &mut Report<'_>) -> Pool {
    let mut pool = Pool { name, ..Pool::default() };
    for Entry { key, node, .. } in body.entries().iter().filter(|entry| entry.node.value != Value::Null) {
        match (key.text.to_lowercase().replace('_', "").as_str(), &node.value) {
            ("name", _) if pool.name.is_empty() => pool.name = text(&key.text, node, report),
            ("description", _) => pool.description = text(&key.text, node, report),
            ("meta", Value::Object(entries)) => {
                pool.meta.extend(entries.iter().map(|it| (it.key.text.clone(), text(&it.key.text, &it.node, report))));
            }
            ("meta", _) => _ = report.error(node.place, "`meta` must be a set of keys and values"),
            // What `node pool info --json` adds.
            ("createindex" | "modifyindex", _) => {}
            ("nodeidentityttl", value) if value.to_text().is_some_and(|ttl| DEFAULT_TTL.contains(&ttl.as_str())) => {}
            ("schedulerconfig" | "schedulerconfiguration", Value::Object(settings)) if settings.is_empty() => {}
            ("nodeidentityttl" | "schedulerconfig" | "schedulerconfiguration", _) => {
                report
                    .error(key.place, format!("`{}` is not supported in this version", key.text))
                    .help("leave it out");
            }
            _ => {
                let help = did_you_mean(&key.text, ["description", "meta"]);
                report.error(key.place, format!("unknown key {}", quote(&key.text))).help(help);
            }
        }
    }
    if pool.name.is_empty() {
        report.error(body.place, "the pool has no name");
    }
    pool
}

fn text(key: &str, node: &Node, report: &mut Report<'_>) -> String {
    if node.value.to_text().is_none() && node.value != Value::Invalid {
        report.error(node.place, format!("{} must be text, not {}", quote(key), node.value.describe()));
    }
    node.value.to_text().unwrap_or_default()
}
