//! Nomad job files and API objects to validated jobs, and back.
//!
//! `schema` describes every block and key once. `shape` uses it to turn HCL or JSON into one tree with the API's
//! names and types, `build` fills in defaults and checks the rules, and `api` writes a job out again.

mod api;
mod build;
mod bulk;
mod canonical;
mod schema;
mod shape;
#[cfg(test)]
mod tests;
mod unfilled;

use drayman_events::Job;
pub use drayman_hcl::{Diagnostics, Inputs};
use drayman_hcl::{Node, Report, Source};

pub use api::{memory_max_to_api, to_api};
pub use canonical::{with_defaults, with_every_key};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Hcl,
    Json,
}

impl Format {
    /// As a submission names it.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Hcl => "hcl2",
            Self::Json => "json",
        }
    }
}

/// A job file whose syntax, keys and types are right.
#[derive(Debug, Clone)]
pub struct Parsed {
    /// The job object as the file gives it, without defaults.
    pub api: serde_json::Value,
    pub format: Format,
    source: Source,
    tree: Node,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Validated {
    pub job: Job,
    pub warnings: Vec<String>,
}

/// Reads HCL2, or the API's JSON with or without its `Job` wrapper.
pub fn parse(file_name: &str, source: &[u8], inputs: &Inputs) -> Result<Parsed, Diagnostics> {
    let source = Source::decode(file_name, source)?;
    let mut report = Report::new(Some(&source));
    let parsed = read(&source, inputs, &mut report);
    report.finish_with(parsed).map(|(parsed, _)| parsed)
}

/// [`load_with`] no values for variables and no access to files.
pub fn load(file_name: &str, source: &[u8]) -> Result<(Parsed, Validated), Diagnostics> {
    load_with(file_name, source, &Inputs::default())
}

/// [`parse`] and [`Parsed::validate`] in one pass, so that every kind of error is reported together.
pub fn load_with(file_name: &str, source: &[u8], inputs: &Inputs) -> Result<(Parsed, Validated), Diagnostics> {
    let source = Source::decode(file_name, source)?;
    let mut report = Report::new(Some(&source));
    let both = read(&source, inputs, &mut report).map(|parsed| (parsed.build(&mut report), parsed));
    let ((job, parsed), warnings) = report.finish_with(both)?;
    Ok((parsed, Validated { job, warnings: warnings.messages() }))
}

/// Checks the `Job` object of an API request, and fills in its defaults.
pub fn from_api(job: &serde_json::Value) -> Result<Validated, Diagnostics> {
    let mut report = Report::new(None);
    let tree = bulk::bounded(job.into(), &mut report).and_then(|job| shape::api_job(&job, &mut report));
    let job = tree.map(|tree| checked(tree, Format::Json, 0, &mut report));
    report.finish_with(job).map(|(job, warnings)| Validated { job, warnings: warnings.messages() })
}

impl Parsed {
    /// Like [`from_api`], with errors that point into the file.
    pub fn validate(&self) -> Result<Validated, Diagnostics> {
        let mut report = Report::new(Some(&self.source));
        let job = self.build(&mut report);
        Ok(Validated { job, warnings: report.finish()?.messages() })
    }

    fn build(&self, report: &mut Report<'_>) -> Job {
        checked(self.tree.clone(), self.format, self.source.text().len(), report)
    }
}

fn checked(mut tree: Node, format: Format, source_bytes: usize, report: &mut Report<'_>) -> Job {
    unfilled::refuse(&mut tree, &schema::tables::JOB, "", format, report);
    build::job(&tree, format, source_bytes, report)
}

fn read(source: &Source, inputs: &Inputs, report: &mut Report<'_>) -> Option<Parsed> {
    let (format, tree) = if source.is_json() {
        (Format::Json, shape::json_file(&bulk::bounded(drayman_hcl::read_json(source, report)?, report)?, report)?)
    } else {
        (
            Format::Hcl,
            shape::hcl_file(&bulk::bounded(drayman_hcl::read_hcl2(source, inputs, report)?, report)?, report)?,
        )
    };
    Some(Parsed { api: tree.to_json(), format, source: source.clone(), tree })
}
