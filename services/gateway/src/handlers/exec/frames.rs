//! The JSON messages of Nomad's exec protocol.

use base64::{Engine, prelude::BASE64_STANDARD};
use drayman_events::{Exit, intervention::ExecInput, wire::LogStream};
use serde::Deserialize;
use serde_json::{Value, json};

/// A heartbeat has nothing in it.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Incoming {
    pub inputs: Vec<ExecInput>,
    pub size: Option<Size>,
}

#[derive(Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Size {
    #[serde(alias = "Height")]
    pub height: u16,
    #[serde(alias = "Width")]
    pub width: u16,
}

pub fn read(message: &[u8]) -> Result<Incoming, String> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Frame {
        stdin: Option<Stdin>,
        tty_size: Option<Size>,
    }
    #[derive(Default, Deserialize)]
    struct Stdin {
        data: Option<String>,
        close: Option<bool>,
    }

    let frame: Frame = serde_json::from_slice(message).map_err(|error| format!("a message is invalid: {error}"))?;
    let Stdin { data, close } = frame.stdin.unwrap_or_default();
    let data = BASE64_STANDARD.decode(data.unwrap_or_default()).map_err(|_| "\"stdin.data\" is not base64")?;
    let data = (!data.is_empty()).then_some(ExecInput::Data(data));
    let end = (close == Some(true)).then_some(ExecInput::End);
    Ok(Incoming { inputs: data.into_iter().chain(end).collect(), size: frame.tty_size })
}

pub fn output(stream: LogStream, data: &[u8]) -> Value {
    json!({stream.name(): {"data": BASE64_STANDARD.encode(data)}})
}

/// The last messages. The code is the one that a shell would give.
pub fn ending(exit: &Exit) -> Result<[Value; 3], String> {
    let code = match exit {
        Exit::Code(code) => *code,
        Exit::Signal(number) => number.saturating_add(128),
        Exit::OutOfMemory => 137,
        Exit::Unknown(_) => return Err(exit.to_string()),
    };
    let closed = |stream: LogStream| json!({stream.name(): {"close": true}});
    Ok([closed(LogStream::Stdout), closed(LogStream::Stderr), json!({"exited": true, "result": {"exit_code": code}})])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_may_hold_anything_or_nothing_but_no_stranger() {
        assert_eq!(read(b"{}"), Ok(Incoming::default()));
        let all =
            read(br#"{"stdin": {"data": "aGk=", "close": true}, "tty_size": {"height": 2, "width": 3}}"#).unwrap();
        assert_eq!(all.inputs, [ExecInput::Data(b"hi".into()), ExecInput::End]);
        assert_eq!(all.size, Some(Size { height: 2, width: 3 }));
        for bad in [r#"{"stdin": {"data": "?"}}"#, r#"{"stdni": {}}"#, r#"{"tty_size": {"width": -1}}"#, "ls"] {
            assert!(read(bad.as_bytes()).is_err(), "{bad}");
        }
    }
}
