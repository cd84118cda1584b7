//! Reading and checking job files.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
    process::ExitCode,
};

use anyhow::{Context, Result};
use drayman_hcl::MAX_SOURCE_BYTES;
use drayman_jobspec::Diagnostics;

use serde_json::Value;

use crate::client::{api::Api, output::note, text::escaped};

pub struct JobFile {
    pub name: String,
    pub bytes: Vec<u8>,
}

impl JobFile {
    pub fn name_of(path: &Path) -> String {
        if path == Path::new("-") { "<stdin>".to_owned() } else { path.display().to_string() }
    }

    /// `-` is standard input.
    pub fn read(path: &Path) -> Result<Self> {
        let name = Self::name_of(path);
        let source: io::Result<Box<dyn Read>> = if path == Path::new("-") {
            Ok(Box::new(io::stdin()))
        } else {
            File::open(path).map(|file| Box::new(file) as _)
        };
        let mut bytes = Vec::new();
        // One byte more than the limit is enough for the parser to refuse it.
        source
            .and_then(|source| source.take(MAX_SOURCE_BYTES as u64 + 1).read_to_end(&mut bytes))
            .with_context(|| format!("cannot read {}", escaped(&name)))?;
        Ok(Self { name, bytes })
    }
}

pub fn reject(diagnostics: &Diagnostics) -> ExitCode {
    note(diagnostics);
    ExitCode::FAILURE
}

pub fn warn(warnings: &[String]) {
    warnings.iter().for_each(|warning| note(format_args!("warning: {}", escaped(warning))));
}

/// As with Nomad's command line, a file that names its namespace or its region has the last word.
pub fn in_its_namespace(api: Api, job: &Value, own: &str) -> Api {
    let api = api.in_region(job["Region"].as_str().filter(|name| !name.is_empty()));
    let (asked, is_named) = (api.namespace().filter(|name| *name != "*"), job["Namespace"] == own);
    if let Some(asked) = asked.filter(|asked| is_named && *asked != own) {
        warn(&[format!("the job goes to the namespace {own:?}, as its file says, and not to {asked:?}")]);
    }
    if is_named || asked.is_none() { api.in_namespace(own) } else { api }
}
