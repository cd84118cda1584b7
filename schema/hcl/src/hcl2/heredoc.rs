//! A heredoc's text. The parser's own removal of indents differs from Nomad's, so the text is taken from the source.

use hcl_edit::template::{Directive, Element, Template};

use super::{
    place,
    template::{Trim, body_trim, branch_trims, trim_at},
};
use crate::Source;

/// `template` with its `~` marks applied, and then without its indent if `flush`.
pub(super) fn prepare(source: &Source, template: &Template, flush: bool) -> Template {
    let mut template = template.clone();
    let mut pieces = Vec::new();
    restore(source, &mut template, (false, false), &mut pieces);
    if flush {
        dedent(pieces);
    }
    template
}

/// Lists the lines' pieces in order: text, or `None` for a `${...}` or `%{...}`.
fn restore<'a>(source: &Source, template: &'a mut Template, trim: Trim, pieces: &mut Vec<Option<&'a mut String>>) {
    let trims: Vec<_> = (0..template.len()).map(|at| trim_at(template, at, trim)).collect();
    for (element, trim) in template.iter_mut().zip(trims) {
        match element {
            Element::Literal(text) => {
                let written = strip(source.slice(place(text)), trim).replace("$${", "${").replace("%%{", "%{");
                let text: &mut String = text.as_mut();
                *text = written;
                pieces.push(Some(text));
            }
            Element::Interpolation(_) => pieces.push(None),
            Element::Directive(directive) => {
                pieces.push(None);
                let choice = match &mut **directive {
                    Directive::If(choice) => choice,
                    Directive::For(repeat) => {
                        let trim = body_trim(repeat);
                        restore(source, &mut repeat.for_expr.template, trim, pieces);
                        pieces.push(None);
                        continue;
                    }
                };
                let (then, otherwise) = branch_trims(choice);
                restore(source, &mut choice.if_expr.template, then, pieces);
                pieces.push(None);
                if let Some(branch) = &mut choice.else_expr {
                    restore(source, &mut branch.template, otherwise, pieces);
                    pieces.push(None);
                }
            }
        }
    }
}

/// A `~` reaches only as far as the neighbouring line.
fn strip(mut text: &str, (start, end): Trim) -> &str {
    if let (true, Some(first)) = (start, text.split_inclusive('\n').next()) {
        text = &text[first.len() - first.trim_start().len()..];
    }
    if let (true, Some(last)) = (end, text.split_inclusive('\n').next_back()) {
        text = &text[..text.len() - last.len() + last.trim_end().len()];
    }
    text
}

/// A line of nothing but white space has no say in the indent, and is left as it is.
fn dedent(pieces: Vec<Option<&mut String>>) {
    let is_indented = |number: usize, starts_line: bool, line: &str| {
        (number > 0 || starts_line) && !(line.ends_with('\n') && line.trim().is_empty())
    };
    let (mut indent, mut starts_line, mut texts) = (usize::MAX, true, Vec::new());
    for piece in pieces {
        let Some(text) = piece else {
            indent = if starts_line { 0 } else { indent };
            starts_line = false;
            continue;
        };
        for (number, line) in text.split_inclusive('\n').enumerate() {
            if is_indented(number, starts_line, line) {
                indent = indent.min(line.chars().take_while(|letter| letter.is_whitespace()).count());
            }
        }
        let ends_line = if text.is_empty() { starts_line } else { text.ends_with('\n') };
        texts.push((starts_line, text));
        starts_line = ends_line;
    }
    for (starts_line, text) in texts {
        let lines = text.split_inclusive('\n').enumerate();
        *text = lines
            .flat_map(|(number, line)| {
                line.chars().skip(if is_indented(number, starts_line, line) { indent } else { 0 })
            })
            .collect();
    }
}
