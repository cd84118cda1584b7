//! Reading and checking job files.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result};
use drayman_hcl::MAX_SOURCE_BYTES;
use drayman_jobspec::Diagnostics;
use serde_json::{Value, json};

use crate::client::{
    output::{Style, note},
    text::escaped,
};

pub struct JobFile {
    pub name: String,
    pub bytes: Vec<u8>,
}

impl JobFile {
    /// `-` is standard input.
    pub fn read(path: &Path) -> Result<Self> {
        let (name, source): (_, io::Result<Box<dyn Read>>) = if path == Path::new("-") {
            ("<stdin>".to_owned(), Ok(Box::new(io::stdin())))
        } else {
            (path.display().to_string(), File::open(path).map(|file| Box::new(file) as _))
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

#[derive(Debug, clap::Args)]
pub struct Validate {
    /// Job files in HCL or JSON; `-` is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
}

impl Validate {
    pub fn run(self) -> Result<ExitCode> {
        let style = Style { json: self.json, verbose: false };
        let mut all_valid = true;
        let mut findings = Vec::new();
        for path in &self.files {
            let (errors, warnings) = check(path, style);
            all_valid &= errors.is_empty();
            let file = path.to_string_lossy();
            findings.push(json!({"file": file, "valid": errors.is_empty(), "errors": errors, "warnings": warnings}));
        }
        style.result(&Value::Array(findings))?;
        Ok(if all_valid { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

/// Tells people what it finds, and gives the errors and the warnings.
fn check(path: &Path, style: Style) -> (Vec<String>, Vec<String>) {
    let file = match JobFile::read(path) {
        Ok(file) => file,
        Err(error) => {
            note(format_args!("error: {error:#}"));
            return (vec![format!("{error:#}")], Vec::new());
        }
    };
    match drayman_jobspec::load(&file.name, &file.bytes) {
        Ok((_, valid)) => {
            warn(&valid.warnings);
            style.progress(format_args!("{}: job {:?} is valid", escaped(&file.name), valid.job.id));
            (Vec::new(), valid.warnings)
        }
        Err(diagnostics) => {
            note(format_args!("{diagnostics}\n"));
            let findings = diagnostics.iter().zip(diagnostics.messages());
            let (errors, warnings): (Vec<_>, _) =
                findings.partition(|(finding, _)| finding.severity == drayman_hcl::Severity::Error);
            let messages = |findings: Vec<_>| findings.into_iter().map(|(_, message)| message).collect();
            (messages(errors), messages(warnings))
        }
    }
}
