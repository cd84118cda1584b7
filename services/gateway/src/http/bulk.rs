//! Measures JSON before it is parsed, since a few bytes of it can take a hundred times their size as a tree.

use axum::http::StatusCode;

use super::Failure;

const MAX_DEPTH: usize = 64;
const MAX_VALUES: usize = 131_072;
const VALUE_BYTES: usize = 64;
/// The smallest node of a map.
const OBJECT_BYTES: usize = 640;

/// About how much memory the tree will take. What is not JSON is left for the parser to refuse.
pub fn of_json(json: &[u8]) -> Result<usize, Failure> {
    let (mut depth, mut values, mut objects) = (0_usize, 1, 0);
    let mut bytes = json.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => {
                while bytes.find(|byte| matches!(byte, b'"' | b'\\')) == Some(&b'\\') {
                    bytes.next();
                }
            }
            b'{' | b'[' => (depth, values, objects) = (depth + 1, values + 1, objects + usize::from(*byte == b'{')),
            b'}' | b']' => depth = depth.saturating_sub(1),
            b',' => values += 1,
            _ => {}
        }
        if depth > MAX_DEPTH {
            return Err(Failure::invalid(format!("the body is nested over the limit of {MAX_DEPTH} levels")));
        }
        if values > MAX_VALUES {
            let message = format!("the body is over the limit of {MAX_VALUES} JSON values");
            return Err(Failure::new(StatusCode::PAYLOAD_TOO_LARGE, message));
        }
    }
    Ok(json.len() + values * VALUE_BYTES + objects * OBJECT_BYTES)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn brackets_count_only_outside_strings() {
        let nested = |levels| "[".repeat(levels) + &"]".repeat(levels);
        let fits = |json: String| of_json(json.as_bytes()).is_ok();
        assert!(fits(nested(64)) && fits(nested(64).repeat(2)) && !fits(nested(65)));
        assert!(fits(format!(r#""\"{}""#, nested(65))) && !fits(format!(r#""\\"{}"#, nested(65))));
    }
}
