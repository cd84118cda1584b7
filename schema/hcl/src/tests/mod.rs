mod language;

use serde_json::{Value as Json, json};

use crate::*;

type Reader = fn(&Source, &mut Report<'_>) -> Option<Node>;

fn read_hcl2(source: &Source, report: &mut Report<'_>) -> Option<Node> {
    crate::read_hcl2(source, &Inputs::default(), report)
}

fn read(reader: Reader, bytes: impl AsRef<[u8]>) -> Result<Json, Diagnostics> {
    let source = Source::decode("f", bytes.as_ref())?;
    let mut report = Report::new(Some(&source));
    let node = reader(&source, &mut report);
    report.finish_with(node).map(|(node, _)| node.to_json())
}

fn errors(reader: Reader, bytes: impl AsRef<[u8]>) -> String {
    read(reader, bytes).unwrap_err().messages().join("\n")
}

#[test]
fn expressions_evaluate_as_in_nomad() {
    let cases = [
        ("1 + 2 * 3 - -4", json!(11)),
        ("10 / 4", json!(2.5)),
        ("10 / 5 % 3", json!(2)),
        ("\"1\" + 1", json!(2)),
        ("9007199254740993 + 0", json!(9_007_199_254_740_993u64)),
        ("-9223372036854775807 - 1", json!(i64::MIN)),
        ("2.0 == 2 && \"1\" != 1 && !(1.5 >= 2)", json!(true)),
        ("1 < 2 ? \"y\" : 1 / 0", json!("y")),
        ("[1, {a = [true, null]}][1].a", json!([true, null])),
        ("{ \"a.b\" = 1, c : 2, (1 + 1) = 3 }", json!({"a.b": 1, "c": 2, "2": 3})),
        (r#""${1 + 1}""#, json!(2)),
        (r#""a\t${true}$${b}%%{c}$$d""#, json!("a\ttrue${b}%{c}$$d")),
        (r#""%{ if 1 > 2 }a%{ else ~} b %{~ endif }""#, json!("b")),
        ("<<-E\n    a\n\n  ${x} b\n   c\n  E", json!("  a\n\n${x} b\n c\n")),
        ("<<-E\n    x = 1\n  \n    print(x)\n    E", json!("x = 1\n  \nprint(x)\n")),
        ("<<-E\n  a $${b} %%{c}\n     \n  d\n  E", json!("a ${b} %{c}\n     \nd\n")),
        ("<<-E\n  a\n  %{ if true }\n    b\n  %{ endif }\n  E", json!("a\n\n  b\n\n")),
        ("<<-E\n  a\n  %{~ if true }\n  b\n  %{ endif }\n  E", json!("  a\n\n  b\n  \n")),
        ("[0.10, 1e3, 18446744073709551615]", json!([0.1, 1000, u64::MAX])),
        ("<<E\n a \n %{ if true ~}\n  \n b\n %{~ endif }\nE", json!(" a \n   \n b\n\n")),
    ];
    for (text, expected) in cases {
        assert_eq!(read(read_hcl2, format!("a = {text}")).unwrap()["a"], expected, "{text}");
    }
}

#[test]
fn run_time_references_pass_through_as_written() {
    let text = r#"${attr.kernel.name}:${NOMAD_PORT_http} ${ meta.my-key } ${attr.a.0.b[1]} ${env["a.b"]}"#;
    let file = format!("a = \"{text}\"\nb = node.unique.name\nc = \"x ${{~ y ~}} z\"\nd = \"${{true ? x.y : 1}}\"");
    let expected = json!({"a": text, "b": "${node.unique.name}", "c": "x${y}z", "d": "${x.y}"});
    assert_eq!(read(read_hcl2, file).unwrap(), expected);
}

#[test]
fn every_evaluation_error_comes_at_once_and_by_name() {
    let file = "variable \"v\" {}\nlocals { k = 1 / 0 }\na = \"x${var.w}${var.v}\"\nb = [local.l, local.k]\nc = uper(\"x\")\n\
        d = [for x in 1 : x]\ndynamic \"e\" {}\nf = upper([])\ng = 1 + 1 / 0 + 1\nh = \"${x + 1}\"\ni = [1][1]\nj = x[var.v]";
    let names = [
        "\"v\" has no value",
        "division by zero",
        "no variable \"w\"",
        "no local \"l\"",
        "did you mean \"upper\"",
        "to go over, not 1",
        "one `content` block",
        "`upper`: argument 1: expected text, not a list",
        ":9: division by zero",
        "needs a number",
        "no element 1",
        "literal indexes",
    ];
    let found = read(read_hcl2, file).unwrap_err().messages();
    assert_eq!(found.len(), names.len(), "{found:#?}");
    for (line, (message, name)) in found.iter().zip(names).enumerate() {
        assert!(message.starts_with(&format!("f:{}:", line + 1)) && message.contains(name), "{message}");
    }
}

#[test]
fn files_read_alike_however_they_were_saved() {
    let hcl = "b \"l\" {\n  a = <<-E\n    x\n    E\n}\n";
    for (reader, clean) in [(read_hcl2 as Reader, hcl), (read_hcl1, hcl), (read_json, "{\n  \"a\": 1\n}\n")] {
        let expected = read(reader, clean).unwrap();
        let (crlf, cr, tabs) = (clean.replace('\n', "\r\n"), clean.replace('\n', "\r"), clean.replace("  ", "\t"));
        for saved in [format!("\u{feff}{clean}"), crlf, cr, tabs, clean.trim_end().to_owned()] {
            assert_eq!(read(reader, &saved).unwrap(), expected, "{saved:?}");
        }
    }
}

#[test]
fn a_syntax_error_names_its_cause() {
    let cases: &[(Reader, &[u8], &str)] = &[
        (read_hcl2, b"\xff\xfea\0=\0", "f is encoded as UTF-16"),
        (read_hcl2, b"a\0=\x001\0", "f is encoded as UTF-16"),
        (read_hcl2, b"\na = \"caf\xe9\"", "f:2:9: the file is not valid UTF-8"),
        (read_hcl2, "a = “x”".as_bytes(), "f:1:5: this is a curly quote"),
        (read_hcl2, "job “x” {\n}".as_bytes(), "f:1:5: this is a curly quote"),
        (read_hcl2, "b {\n\u{a0}a = 1\n}".as_bytes(), "f:2:1: this is a no-break space"),
        (read_hcl2, b"a = 'x'", "f:1:5: single quotes"),
        (read_hcl2, b"meta {\n  x = 1\n  \"a.b\" = 1\n}", "f:3:3: a quoted key in a block is HCL1"),
        (read_hcl2, b"meta { \"a.b\" = 1 }", "f:1:8: a quoted key in a block is HCL1"),
        (read_hcl2, b"a = ${x}", "f:1:5: `${...}` outside quotes is HCL1"),
        (read_hcl2, b"b {\n a = 1,\n c = 2\n}", "f:2:7: a comma"),
        (read_hcl2, b"a = <<E\n${X:-y}\nE\n", "f:2:4: the text after `${`"),
        (read_hcl2, b"a = \"x\nb = \"y\"\n", "f:1:5: this string is not closed"),
        (read_hcl2, b"a = \"x\ny\"\n", "f:1:5: this string is not closed"),
        (read_hcl2, b"a = \"C:\\dir\"", "not a valid escape"),
        (read_hcl2, b"a = [\"-w\", \"%{http_code} %{size}\"]", "f:1:13: `%{` starts a template directive"),
        (read_hcl2, b"a = [\n\"-w\",\n\"%{format}\",\n]", "write `%%{`"),
        (read_hcl2, b"a = <<E\nx\ncurl -w %{http_code}\nE\n", "f:3:9: `%{` starts"),
        (read_hcl2, b"a = ${x}\n# %{y}", "f:1:5: `${...}` outside quotes"),
        (read_hcl2, b"a = 1\na = 2", "f:2:1: this key is set twice"),
        (read_hcl2, b"a = { b = 1, b = 2 }", "f:1:14: this key is set twice"),
        (read_hcl2, b"variable \"v\" { type = \"string\" }", "a type in quotes is HCL1"),
        (read_hcl2, b"a {\n b = 1\n", "the file ends inside a block"),
        (read_hcl2, b"a { b { c = 1 } }", "a block on one line"),
        (read_hcl2, b"a = <<E \nx\nE\n", "f:1:8: a heredoc's marker must end its line"),
        (read_hcl2, b"// c\n{}", "f:2:1: a line starts with `{`"),
        (read_hcl2, b"a = <<E\nx\n", "heredoc is never closed"),
        (read_hcl1, b"a {\n b = 1\n", "f:1:3: this `{` is never closed"),
        (read_hcl1, b"a = x", "f:1:5: expected a value"),
        (read_hcl1, b"a 1\nb = 2", "f:1:1: expected `=` or `{`"),
        (read_hcl1, "a = “x”".as_bytes(), "f:1:5: this is a curly quote"),
        (read_hcl1, "a = \"x”".as_bytes(), "a curly quote does not close it"),
        (read_hcl2, "a = \"x”\nb = \"y\"".as_bytes(), "f:1:5: this string is not closed on its line: a curly quote"),
        (read_json, b"{\n\"a\": 1,\n}", "f:3:1: invalid JSON: trailing comma"),
        (read_json, "{“a”: 1}".as_bytes(), "f:1:2: this is a curly quote"),
    ];
    let wrong = cases.iter().map(|(reader, text, cause)| (errors(*reader, text), cause));
    let wrong: Vec<_> = wrong.filter(|(found, cause)| !found.contains(**cause)).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn hcl1_takes_quoted_keys_commas_and_literal_dollars() {
    let file = "/* c */ meta { \"a.b\" = \"${x}\\\"\", c.d = -1.5 } # c\n\"p\" \"l\" { on = true }\no = { l = [1, \"2\",] } // c";
    let expected =
        json!({"meta": [{"a.b": "${x}\"", "c.d": -1.5}], "p": [{"l": [{"on": true}]}], "o": {"l": [1, "2"]}});
    assert_eq!(read(read_hcl1, file).unwrap(), expected);
}

#[test]
fn deep_and_long_input_is_refused_without_overflowing_the_stack() {
    let openers =
        ["[", "(", "{a=", "-", "!", "1+", "true?1:", "\"${", "x[", "f(", "[for a in ", "\"%{if true}${", "<<E\n${"];
    for opener in openers {
        assert!(read(read_hcl2, format!("a = {}1", opener.repeat(50_000))).is_err(), "{opener}");
    }
    assert!(errors(read_hcl2, "a {\n".repeat(50_000)).contains("64 levels"));
    assert!(errors(read_hcl2, format!("a {}{{}}", "b ".repeat(50_000))).contains("labels"));
    assert!(errors(read_hcl1, "a {".repeat(50_000)).contains("64 levels"));
    assert!(errors(read_json, format!("{}{}", "[".repeat(100), "]".repeat(100))).contains("64 levels"));
    assert!(errors(read_json, "[".repeat(50_000)).contains("64 levels"));
    assert!(errors(read_hcl2, " ".repeat(MAX_SOURCE_BYTES + 1)).contains("the limit is 1048576"));

    let deepest = format!("a = {}0{}{}", "(".repeat(60), "+1".repeat(128), ")".repeat(60));
    assert_eq!(read(read_hcl2, deepest).unwrap()["a"], 128);
    let many = read(read_hcl2, format!("a = [{}]", "f(),".repeat(1000))).unwrap_err();
    assert_eq!(many.messages().last().unwrap(), "800 more are not shown");
}

#[test]
fn no_damage_to_a_file_causes_a_panic() {
    let file = "b \"é\" {\n a = [-9223372036854775807, \"é${x.y}\\n\", {k = 1e9}] // é\n h = <<-E\n\u{3000} é\n  \u{a0}%{ if true ~}\n  z%{ endif }\n  E\n}\n";
    assert!(read(read_hcl2, file).is_ok());
    for (at, letter) in file.char_indices() {
        let (before, after) = (&file[..at], &file[at + letter.len_utf8()..]);
        let changed =
            ["", "\"", "\n", "é", "${", "8", "-", "\u{2003}", "\r"].map(|new| format!("{before}{new}{after}"));
        for text in changed.iter().map(String::as_str).chain([before]) {
            for reader in [read_hcl2, read_hcl1, read_json] {
                assert!(read(reader, text).err().is_none_or(|errors| errors.to_string().starts_with("error")));
            }
        }
    }
}

#[test]
fn a_rendering_shows_the_line_and_keeps_text_as_text() {
    let rendered = read(read_hcl2, "\na = f(1) # \u{1b}[2J").unwrap_err().to_string();
    let expected = "error: there is no function \"f\"\n --> f:2:5\n  |\n2 | a = f(1) # \\u{1b}[2J\n  |     ^^^^";
    assert_eq!(rendered, expected);
    let long = read(read_hcl2, format!("a = [{}f()]", "1,".repeat(5000))).unwrap_err().to_string();
    assert!(long.len() < 500 && long.contains("f:1:10006"), "{long}");
}

#[test]
fn only_a_close_name_is_suggested() {
    let known = ["command", "args", "work_dir", "datacenters"];
    let cases = [("comand", Some("command")), ("agrs", Some("args")), ("WorkDir", Some("work_dir")), ("image", None)];
    for (name, expected) in cases {
        assert_eq!(nearest(name, known), expected, "{name}");
    }
}

#[test]
fn a_number_that_would_lose_digits_is_refused() {
    for number in ["12345678901234567890123", "-12345678901234567890123", "0.12345678901234567890123", "1e-400"] {
        let found = errors(read_hcl2, format!("a = {number}"));
        assert!(found.contains("put it in quotes"), "{number}: {found}");
    }
}
