//! CSV as RFC 4180 has it, in which no text can pass for a formula.

use crate::client::text::escaped;

/// With their full-width forms, which some spreadsheets take alike.
const FORMULA_STARTS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];

pub fn record(cells: &[String]) -> String {
    cells.iter().map(|text| cell(text)).collect::<Vec<_>>().join(",") + "\r\n"
}

fn cell(text: &str) -> String {
    let is_skipped = |letter: char| {
        letter.is_whitespace() || letter.is_control() || matches!(letter, '"' | '\u{200b}'..='\u{200f}' | '\u{feff}')
    };
    let mut cell = String::new();
    // A spreadsheet that is set to split at semicolons takes no notice of our quotes, so each piece may become a cell.
    for piece in text.split_inclusive([';', '\n']) {
        cell.extend(piece.trim_start_matches(is_skipped).starts_with(FORMULA_STARTS).then_some('\''));
        // The file may be printed to a terminal too.
        cell += &escaped(piece.trim_end_matches('\n'));
        cell.extend(piece.ends_with('\n').then_some('\n'));
    }
    if cell.contains([',', '"', '\n', ';']) { format!("\"{}\"", cell.replace('"', "\"\"")) } else { cell }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cell_begins_a_formula_or_breaks_out_of_its_place() {
        let cases = [
            ("kernel upgrade", "kernel upgrade"),
            ("web-1", "web-1"),
            ("=1+1", "'=1+1"),
            ("-2", "'-2"),
            ("  @SUM(A1)", "'  @SUM(A1)"),
            ("\t+1", "'\\t+1"),
            ("\r\u{0}=1", "'\\r\\u{0}=1"),
            ("\u{feff}＝1", "'\u{feff}＝1"),
            ("a,\"b\"", "\"a,\"\"b\"\"\""),
            ("\n=1", "\"\n'=1\""),
            ("a;=1", "\"a;'=1\""),
            ("a\u{1b}[2J", "a\\u{1b}[2J"),
        ];
        for (text, expected) in cases {
            assert_eq!(cell(text), expected);
        }
    }
}
