//! `drayman why`.

use std::{
    env,
    io::{IsTerminal, stdout},
};

use anyhow::Result;
use clap::builder::NonEmptyStringValueParser;
use drayman_story::{Explanation, Step};
use unicode_width::UnicodeWidthStr;

use super::{
    source::{Question, Source},
    when::{self, When},
};
use crate::client::{
    model,
    output::{self, Style},
    text::{self, clock, escaped},
};

const USUAL_WIDTH: usize = 100;
/// The least that is left for a sentence, however deep its indent.
const NARROWEST: usize = 40;

#[derive(Debug, clap::Args)]
pub struct Why {
    /// A job, an allocation or a node, by name or ID prefix; job:, alloc: or node: in front says which
    #[arg(value_name = "JOB|ALLOC|NODE", value_parser = NonEmptyStringValueParser::new())]
    subject: String,
    /// Explain how it stood at this index, or at a time such as 2h, 03:00 or "2026-12-25 03:00"
    #[arg(long, value_name = "INDEX|TIME", value_parser = when::typed)]
    at: Option<When>,
    #[command(flatten)]
    style: Style,
    #[command(flatten)]
    source: Source,
}

impl Why {
    pub fn run(self) -> Result<()> {
        let question = Question::to("why").with("subject", self.subject).with_some("at", self.at);
        let answer = self.source.open()?.json(question)?;
        if self.style.json {
            return output::json(&answer);
        }
        let explanation: Explanation = model::read(answer)?;
        if self.at.is_some() {
            let time = clock(explanation.time, "%F %T %Z");
            output::line(format_args!("As it stood after event {}, at {time}:\n", explanation.index))?;
        }
        output::line(page(&explanation, self.style, width()))
    }
}

/// Output that is piped has a whole sentence on each line, unless `COLUMNS` asks otherwise.
fn width() -> usize {
    let columns = env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok());
    columns.unwrap_or(if stdout().is_terminal() { USUAL_WIDTH } else { usize::MAX })
}

fn page(Explanation { headline, findings, steps, notes, .. }: &Explanation, style: Style, width: usize) -> String {
    let findings: Vec<_> = findings.iter().map(|finding| wrapped("  - ", &finding.sentence, width)).collect();
    let notes: Vec<_> = notes.iter().map(|note| wrapped("Note: ", note, width)).collect();
    let parts = [wrapped("", headline, width), findings.join("\n"), timeline(steps, style, width), notes.join("\n")];
    text::sections(parts.map(|part| ("", part)))
}

fn timeline(steps: &[Step], style: Style, width: usize) -> String {
    let digits = steps.last().map_or(0, |step| step.index.to_string().len());
    let (mut lines, mut day) = (Vec::new(), String::new());
    for step in steps {
        let its_day = clock(step.time, "%A %F (%Z)");
        if its_day != day {
            lines.push(its_day.clone());
            day = its_day;
        }
        let time = clock(step.time, if style.verbose { "%T%.3f" } else { "%T" });
        let source = if style.verbose { format!(" [{}, by {}]", step.kind, step.actor) } else { String::new() };
        lines.push(wrapped(&format!("  {time}  {:>digits$}  ", step.index), &(step.sentence.clone() + &source), width));
    }
    lines.join("\n")
}

/// Later lines hang beneath the text of the first.
fn wrapped(lead: &str, text: &str, width: usize) -> String {
    let room = width.saturating_sub(lead.len()).max(NARROWEST);
    let mut lines: Vec<String> = Vec::new();
    for word in escaped(text).split(' ') {
        match lines.last_mut().filter(|line| line.width() + 1 + word.width() <= room) {
            Some(line) => line.extend([" ", word]),
            None => lines.push(word.to_owned()),
        }
    }
    lead.to_owned() + &lines.join(&format!("\n{}", " ".repeat(lead.len())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_sentence_hangs_under_its_first_line_and_users_text_breaks_none() {
        let text = "Node web-1 was removed by operator ada (\"a\nb\u{1b}[2J\u{202e}\") for good.";
        let expected = "  - Node web-1 was removed by operator ada\n    (\"a\\nb\\u{1b}[2J\\u{202e}\") for good.";
        assert_eq!(wrapped("  - ", text, 50), expected);
        assert_eq!(wrapped("", text, usize::MAX).lines().count(), 1);
    }
}
