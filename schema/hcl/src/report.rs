use crate::{Diagnostic, Diagnostics, Place, Severity, Source};

/// Of each severity. It keeps the answer to a hostile input small.
const MOST_SHOWN: usize = 200;

/// Gathers the findings about one input.
#[derive(Debug)]
pub struct Report<'a> {
    source: Option<&'a Source>,
    found: Vec<Diagnostic>,
    errors: usize,
    warnings: usize,
    /// The latest finding that was over the limit.
    overflow: Option<Diagnostic>,
}

impl<'a> Report<'a> {
    /// Without a source, findings have no location.
    pub fn new(source: Option<&'a Source>) -> Self {
        Self { source, found: Vec::new(), errors: 0, warnings: 0, overflow: None }
    }

    pub fn error(&mut self, place: Place, message: impl Into<String>) -> &mut Diagnostic {
        self.errors += 1;
        self.add(Severity::Error, self.errors, Some(place), message.into())
    }

    /// For an error that no part of the source is the cause of.
    pub(crate) fn error_without_place(&mut self, message: String) -> &mut Diagnostic {
        self.errors += 1;
        self.add(Severity::Error, self.errors, None, message)
    }

    pub fn warning(&mut self, place: Place, message: impl Into<String>) -> &mut Diagnostic {
        self.warnings += 1;
        self.add(Severity::Warning, self.warnings, Some(place), message.into())
    }

    /// Whether further errors are only counted, so that work on their wording is wasted.
    pub fn is_full(&self) -> bool {
        self.errors >= MOST_SHOWN
    }

    /// The same for warnings.
    pub fn has_warned_enough(&self) -> bool {
        self.warnings >= MOST_SHOWN
    }

    fn add(&mut self, severity: Severity, number: usize, place: Option<Place>, message: String) -> &mut Diagnostic {
        let found = Diagnostic { severity, message, help: None, needs: None, location: None };
        if number > MOST_SHOWN {
            return self.overflow.insert(found);
        }
        self.found.push_mut(Diagnostic {
            location: self.source.zip(place).map(|(source, place)| source.locate(place)),
            ..found
        })
    }

    /// The errors if there are any, and otherwise the warnings.
    pub fn finish(mut self) -> Result<Diagnostics, Diagnostics> {
        let (severity, count) =
            if self.errors > 0 { (Severity::Error, self.errors) } else { (Severity::Warning, self.warnings) };
        self.found.retain(|found| found.severity == severity);
        self.found.sort_by_key(|found| found.location.as_ref().map(|at| (at.line, at.column)));
        self.found.dedup();
        if count > MOST_SHOWN {
            let message = format!("{} more are not shown", count - MOST_SHOWN);
            self.found.push(Diagnostic { severity, message, help: None, needs: None, location: None });
        }
        if self.errors > 0 { Err(Diagnostics(self.found)) } else { Ok(Diagnostics(self.found)) }
    }

    /// Like [`Self::finish`], for a result that is missing only after an error.
    pub fn finish_with<T>(mut self, result: Option<T>) -> Result<(T, Diagnostics), Diagnostics> {
        if result.is_none() && self.errors == 0 {
            self.error(Place::default(), "the input could not be read");
        }
        let warnings = self.finish()?;
        result.map(|result| (result, warnings)).ok_or_else(Diagnostics::default)
    }
}
