//! What a file's evaluation gets from outside it.

use std::{collections::BTreeMap, fmt, path::PathBuf};

use hcl_edit::structure::Structure;

use super::{Evaluator, advised, data::Data, parse, place, types::Type};
use crate::{Diagnostics, Place, Report, Source, read_json};

/// By default: no values for variables, and no access to files.
#[derive(Debug, Clone, Default)]
pub struct Inputs {
    /// Where the relative paths of the file functions start. Without it those functions are refused.
    pub folder: Option<PathBuf>,
    /// Whether a value may be given for a variable that the file does not declare.
    pub lenient: bool,
    pub(super) settings: BTreeMap<String, Setting>,
}

#[derive(Debug, Clone)]
pub(super) enum Setting {
    Environment(String),
    File { name: String, value: Data },
    Flag(String),
}

impl Inputs {
    /// `name` is without its `NOMAD_VAR_`. Files and flags override this.
    pub fn set_from_environment(&mut self, name: &str, text: &str) {
        self.settings.entry(name.to_owned()).or_insert_with(|| Setting::Environment(text.to_owned()));
    }

    /// Reads assignments in HCL or JSON. Later files and flags override them.
    pub fn set_from_file(&mut self, file_name: &str, bytes: &[u8]) -> Result<(), Diagnostics> {
        let source = Source::decode(file_name, bytes)?;
        let mut report = Report::new(Some(&source));
        let values =
            if source.is_json() { json_values(&source, &mut report) } else { hcl_values(&source, &mut report) };
        for (name, value) in report.finish_with(values)?.0 {
            if !matches!(self.settings.get(&name), Some(Setting::Flag(_))) {
                self.settings.insert(name, Setting::File { name: file_name.to_owned(), value });
            }
        }
        Ok(())
    }

    pub fn set_from_flag(&mut self, name: &str, text: &str) {
        self.settings.insert(name.to_owned(), Setting::Flag(text.to_owned()));
    }

    /// Whether the variable's value is the environment's, which nothing has overridden.
    pub fn is_from_environment(&self, name: &str) -> bool {
        matches!(self.settings.get(name), Some(Setting::Environment(_)))
    }
}

fn json_values(source: &Source, report: &mut Report<'_>) -> Option<Vec<(String, Data)>> {
    let json = read_json(source, report)?.to_json();
    if !json.is_object() {
        report.error(Place::default(), "a file of variables must be one object");
    }
    Some(json.as_object()?.iter().map(|(name, value)| (name.clone(), value.into())).collect())
}

fn hcl_values(source: &Source, report: &mut Report<'_>) -> Option<Vec<(String, Data)>> {
    let body = parse::body(source, report)?;
    let mut evaluator = Evaluator::new(source, report);
    let values = body.iter().filter_map(|structure| {
        let value = match structure {
            Structure::Attribute(it) => evaluator.literal(&it.value).map(|value| (it.key.as_str().to_owned(), value)),
            Structure::Block(block) => {
                Err(advised(place(&block.ident), "a file of variables holds no blocks", "write: name = value"))
            }
        };
        evaluator.settle(value)
    });
    Some(values.collect())
}

impl Setting {
    /// Text stands for itself where a string or a number is wanted, and is otherwise an expression.
    pub(super) fn value(&self, wanted: &Type) -> Result<Data, String> {
        let text = match self {
            Self::File { value, .. } => return wanted.convert(value),
            Self::Environment(text) | Self::Flag(text) => text,
        };
        if matches!(wanted, Type::Any | Type::Text | Type::Number) {
            return wanted.convert(&text.as_str().into());
        }
        let mut parsed = Inputs::default();
        let unreadable = || "expected a value in HCL, such as true, [\"a\"] or { a = 1 }".to_owned();
        parsed.set_from_file("", format!("value = {}", text.trim()).as_bytes()).map_err(|_| unreadable())?;
        parsed.settings.get("value").filter(|_| parsed.settings.len() == 1).ok_or_else(unreadable)?.value(wanted)
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Environment(_) => "the environment",
            Self::File { name, .. } => name,
            Self::Flag(_) => "--var",
        })
    }
}
