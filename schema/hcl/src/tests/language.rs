//! Variables, locals, `dynamic`, functions and the limits on them.

use super::*;

fn read_with(file: &str, inputs: &Inputs) -> Result<Json, String> {
    let source = Source::decode("f", file.replace("; ", "\n").as_bytes()).unwrap();
    let mut report = Report::new(Some(&source));
    let node = crate::read_hcl2(&source, inputs, &mut report);
    report.finish_with(node).map(|(node, _)| node.to_json()).map_err(|errors| errors.messages().join("\n"))
}

fn plain(file: &str) -> Result<Json, String> {
    read_with(file, &Inputs::default())
}

#[track_caller]
fn assert_one_error(outcome: Result<Json, String>, cause: &str) {
    let found = outcome.map(drop).expect_err(cause);
    assert!(found.contains(cause) && found.lines().count() == 1, "{cause:?} is not all of: {found}");
}

fn flag(name: &str, text: &str) -> Inputs {
    let mut inputs = Inputs::default();
    inputs.set_from_flag(name, text);
    inputs
}

#[test]
fn expressions_and_functions_give_what_nomad_gives() {
    let cases = include_str!("../../fixtures/expressions.txt").split("\n\n").skip(1);
    let results = cases.map(|case| {
        let (expression, nomads) = case.trim().split_once('\n').unwrap();
        (expression, nomads, read(read_hcl2, format!("a = jsonencode({expression})")).map(|file| file["a"].clone()))
    });
    let (right, wrong): (Vec<_>, Vec<_>) =
        results.partition(|(_, nomads, ours)| ours.as_ref().map_or(*nomads == "error", |ours| ours == nomads));
    let wrong: Vec<_> = wrong.iter().map(|(text, nomads, ours)| format!("{text}\n{nomads}\n{ours:?}")).collect();
    assert!(wrong.is_empty() && right.len() > 150, "{}", wrong.join("\n\n"));
}

#[test]
fn no_function_panics_on_any_argument() {
    let odd = ["null", "-9223372036854775808", "1e300", "\"\"", "\"é%-\"", "[]", "[[], 1]", "{}", "\"::/0\"", "128"];
    let expressions = include_str!("../../fixtures/expressions.txt");
    let names = expressions.split('(').filter_map(|text| text.rsplit([' ', '[', '\n']).next());
    let is_word =
        |name: &&str| name.starts_with(char::is_lowercase) && name.replace('_', "").chars().all(char::is_alphanumeric);
    for name in names.filter(is_word).collect::<std::collections::BTreeSet<_>>() {
        let pairs = odd.iter().flat_map(|a| odd.map(|b| format!("{a}, {b}")));
        let calls = pairs.flat_map(|pair| [format!("{pair}, 0"), pair]).chain(odd.map(str::to_owned));
        for call in calls.map(|args| format!("a = can({name}({args}))")).filter(|_| name != "bcrypt") {
            assert!(plain(&call).err().is_none_or(|error| error.contains("limit")), "{call}");
        }
    }
}

#[test]
fn a_flag_beats_a_file_which_beats_the_environment_and_the_default() {
    let file = "variables {; a = 0; b = 0; c = 0; d = 0; }; all = var";
    let mut inputs = flag("a", "3");
    inputs.set_from_file("one", b"a = 9\nb = 9").unwrap();
    inputs.set_from_file("two", "\u{feff}{\"b\": \"2\"}".as_bytes()).unwrap();
    ["a", "b", "c", "of_another_job"].iter().for_each(|name| inputs.set_from_environment(name, "1"));
    assert_eq!(read_with(file, &inputs).unwrap(), json!({"all": {"a": 3, "b": 2, "c": 1, "d": 0}}));

    inputs.set_from_flag("e", "1");
    assert_one_error(read_with(file, &inputs), "--var sets the variable \"e\", which the job does not declare");
    inputs.lenient = true;
    assert!(read_with(file, &inputs).is_ok());
    let found = inputs.set_from_file("three", b"\nb = upper(\"x\")").unwrap_err().messages();
    assert!(found[0].starts_with("three:2:5: the value of a variable cannot call"), "{found:?}");
}

#[test]
fn a_value_is_read_by_the_type_of_its_variable() {
    let read = |body: &str, text| read_with(&format!("variable \"v\" {{; {body}; }}; a = var.v"), &flag("v", text));
    let cases = [
        ("", "[1]", json!("[1]")),
        ("type = string", "${a} \"", json!("${a} \"")),
        ("default = 1", "2.5", json!(2.5)),
        ("type = bool", "true", json!(true)),
        ("type = set(string)", "[\"b\", 1, \"b\"]", json!(["1", "b"])),
        ("type = map(list(number))", "{ k = [\"1\"] }", json!({"k": [1]})),
        ("type = object({ n = number })", "{ n = 1, other = 2 }", json!({"n": 1})),
    ];
    for (body, text, expected) in cases {
        assert_eq!(read(body, text).unwrap()["a"], expected, "{body}");
    }
    let rule = "type = number; validation {; condition = var.v > 1; error_message = \"It is too small.\"; }";
    assert!(read(rule, "2").is_ok());
    let refusals = [
        (rule, "1", "f:4:13: the value of \"v\" is not valid: It is too small."),
        (rule, "x", "from --var is not of its type: expected a number, not \"x\""),
        ("default = [1]", "[1, 2]", "not of the type of its default: expected a list of 1, not of 2"),
        ("type = list(string)", "a,b", "expected a value in HCL"),
        ("type = object({ n = number })", "{}", "the key \"n\" is missing"),
        ("type = list", "[]", "as in list(string)"),
        ("defalt = 1", "1", "did you mean \"default\""),
        ("default = \"${attr.a}\"", "1", "cannot refer to anything"),
        ("type = number; default = \"x\"", "1", "the default of \"v\" is not of its type"),
    ];
    for (body, text, cause) in refusals {
        assert_one_error(read(body, text), cause);
    }
    assert_one_error(plain("variables { v = 1 }; variables { v = 2 }"), "declared twice");
}

#[test]
fn locals_may_come_in_any_order_but_not_in_a_circle() {
    let file =
        "a = local.a; locals {; a = try(local.z, 0); }; locals {; z = \"${attr.x}-${var.v}\"; }; variables { v = 1 }";
    assert_eq!(plain(file).unwrap(), json!({"a": "${attr.x}-1"}));
    assert_one_error(plain("locals {; a = local.b; b = [local.a]; }; c = local.a"), "depends on itself");
    let chain: String = (0..5000).map(|at| format!("l{at} = local.l{} + 1; ", at + 1)).collect();
    assert_eq!(plain(&format!("locals {{; {chain}l5000 = 0; }}; a = local.l0")).unwrap()["a"], 5000);
}

#[test]
fn dynamic_blocks_nest_and_keep_their_place_among_the_others() {
    let inner = "dynamic \"p\" {; for_each = g.value; iterator = i; content { n = \"${g.key}${i.value}${x.y}\" }; }";
    let outer =
        format!("dynamic \"g\" {{; for_each = {{ b = [], a = [1] }}; labels = [g.key]; content {{; {inner}; }}; }}");
    let expected = json!({"g": [{"first": [{}]}, {"a": [{"p": [{"n": "a1${x.y}"}]}]}, {"b": [{}]}, {"last": [{}]}]});
    assert_eq!(plain(&format!("g \"first\" {{}}; {outer}; g \"last\" {{}}")).unwrap(), expected);
    assert_one_error(plain("dynamic \"g\" {; for_each = null; content {}; }"), "to go over, not null");
    assert_one_error(plain("dynamic \"g\" {; content {}; }"), "`for_each` is missing");
    assert_one_error(plain("dynamic \"g\" {; for_each = [1, 2]; content { a = g.valu }; }"), "no element \"valu\"");
}

#[test]
fn what_only_the_parser_would_refuse_is_read() {
    let file = "a = <<PORT; PORT=1;  PORT x; PORT; b = {; for k in [1] : k => k > 0;   ? \"y\" :; \"n\"; }";
    assert_eq!(plain("a = <<E; %{ if 1; < 2 }y%{ endif }; E").unwrap()["a"], "y\n");
    assert_eq!(plain(file).unwrap(), json!({"a": "PORT=1\n PORT x\n", "b": {"1": "y"}}));
}

#[test]
fn file_functions_work_only_where_a_folder_is_given() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir_all(folder.path().join("s/t")).unwrap();
    for name in ["x.txt", "s/y.txt", "s/t/z.md"] {
        std::fs::write(folder.path().join(name), "${a}\r\n").unwrap();
    }
    let mut inputs = Inputs::default();
    inputs.folder = Some(folder.path().to_owned());
    let cases = [
        ("file(\"s/../x.txt\")", json!("${a}\r\n")),
        ("filebase64(\"x.txt\")", json!("JHthfQ0K")),
        ("[fileexists(\"x.txt\")]", json!([true])),
        ("fileexists(\"y.txt\")", json!(false)),
        ("fileset(\".\", \"*.txt\")", json!(["x.txt"])),
        ("fileset(\".\", \"**/*.{txt,md}\")", json!(["s/t/z.md", "s/y.txt", "x.txt"])),
        ("fileset(\"s\", \"../[w-y].t?t\")", json!(["../x.txt"])),
        ("abspath(\"q/../r\")", json!(folder.path().join("r"))),
        ("pathexpand(\"a/~\")", json!("a/~")),
    ];
    for (call, expected) in cases {
        assert_eq!(read_with(&format!("a = {call}"), &inputs).unwrap()["a"], expected, "{call}");
        assert_one_error(plain(&format!("a = {call}")), "file functions are refused here");
    }
    std::fs::write(folder.path().join("big"), vec![b'a'; MAX_SOURCE_BYTES + 1]).unwrap();
    assert_one_error(read_with("a = file(\"big\")", &inputs), "the limit is 1048576");
    assert_one_error(read_with("a = file(\"none\")", &inputs), "cannot read");
}

#[test]
fn a_small_file_cannot_expand_without_bound() {
    let chain = |step: &str| {
        let steps = (1..100).map(|at| format!("l{at} = {}; ", step.replace('@', &format!("local.l{}", at - 1))));
        format!("locals {{; l0 = \"ab\"; {}}}", steps.collect::<String>())
    };
    let nest = |step: &str, core: &str| (0..4).fold(core.to_owned(), |inner, _| step.replace('@', &inner));
    let laughs: String = (1..40).map(|at| format!("k{at}: &k{at} [*k{0}, *k{0}]\\n", at - 1)).collect();
    let cases = [
        (chain("\"${@}${@}\""), "the limit is 8 MiB"),
        (chain("[@, @]"), "the limit is 8 MiB"),
        (chain("[@]"), "64 levels"),
        (format!("a = try({}, 1)", nest("[for i in range(999) : length(@)]", "[]")), "the limit is 64 MiB"),
        (format!("a = \"{}\"", nest("%{ for i in range(999) }@%{ endfor }", "")), "the limit is 64 MiB"),
        (nest("dynamic \"b\" {; for_each = range(999); content {; @; }; }", ""), "the limit is 64 MiB"),
        ("a = setproduct(range(999), range(999), range(999))".to_owned(), "the limit is 64 MiB"),
        ("a = format(\"%99999999999s\", 1)".to_owned(), "the limit is 64 MiB"),
        ("a = indent(99999999999, \"\")".to_owned(), "the limit is 64 MiB"),
        (format!("a = {}", nest("replace(@, \"\", format(\"%999s\", 1))", "1")), "the limit is 64 MiB"),
        ("a = bcrypt(\"a\", 31)".to_owned(), "a cost of 14"),
        (format!("a = yamldecode(\"k0: &k0 a\\n{laughs}\")"), "the limit is 8 MiB"),
        (format!("a = yamldecode(\"{}\")", "- ".repeat(9999)), "64 levels"),
        (format!("a = [1]{}", "[*]".repeat(9999)), "8 splats"),
    ];
    for (file, cause) in cases {
        assert_one_error(plain(&file), cause);
    }
    let deepest = format!("a = {}1{}", "[for x in [1] : abs(".repeat(30), ")][0]".repeat(30));
    assert_eq!(plain(&deepest).unwrap()["a"], 1);
}
