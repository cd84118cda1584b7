//! The bound on memory, against templates that try to break it. Each is rendered by a process of its own.

use std::{env, fs, process::Command};

use super::*;

const CASE: &str = "DRAYMAN_TEST_TEMPLATE_CASE";
const THIS_TEST: &str = "tests::memory::no_template_takes_more_than_the_bound";
const OUT_OF_MEMORY: &str = "MiB of memory";

/// Each with how it must end.
fn cases() -> Vec<(String, &'static str)> {
    let densest = |bytes: usize| format!("{{{{if 0}}}}{}{{{{end}}}}", "{{.}}".repeat(bytes / 5));
    let big = |unit: &str| format!("(repeat {} `{unit}`)", 4_000_000 / unit.len());
    let hoard = |value: &str| format!("{{{{ range 9999 }}}}{{{{ scratch.Set (toString .) {value} }}}}{{{{ end }}}}");
    let maps = r#"(printf "[%s0]" (repeat 5000 `{"":0},`) | parseJSON)"#;
    let shared = "{{ $a := list (dict 1 1) }}{{ range 16 }}{{ $a = list $a $a }}{{ end }}";
    let deep = |last: &str| {
        let inner = format!("{{{{ else if lt . 1584 }}}}{{{{ executeTemplate `a` (add 1 .) }}}}{{{{ else }}}}{last}");
        format!(
            "{{{{ define `a` }}}}{{{{ if and (lt . 1584) (lt (mod . 99) 98) }}}}{{{{ template `a` add 1 . }}}}{inner}{{{{ end }}}}{{{{ end }}}}{{{{ template `a` 99 }}}}"
        )
    };
    let declarations: String = (0..2000).map(|number| format!("{{{{ $v{number} := 1 }}}}")).collect();
    vec![
        // As many values as are allowed, on the deepest stack, and then beside the largest text and tree.
        (deep(&hoard(&big("a"))), OUT_OF_MEMORY),
        (densest(MAX_CODE_BYTES - 1000) + &hoard(&big("a")) + &" ".repeat(4_000_000), OUT_OF_MEMORY),
        (format!("{{{{ and {}| fail }}}}", ".a ".repeat(MAX_CODE_BYTES / 2 - 20)), "`fail`"),
        (densest(4_000_000), "longer than 64 KiB"),
        (format!("{{{{'\"'}}}}{{{{/* \" */}}}}{{{{ `}}}}` {} }}}}", "1 ".repeat(2_000_000)), "longer than 64 KiB"),
        (hoard(maps), OUT_OF_MEMORY),
        (format!("{{{{ range 999 }}}}{{{{ scratch.Set (cat . {}) 1 }}}}{{{{ end }}}}", big("a")), OUT_OF_MEMORY),
        ("{{ range 999999 }}{{ $_ := toDate `` `` }}{{ end }}".to_owned(), OUT_OF_MEMORY),
        (format!("{{{{ parseJSON {} }}}}", big("[{\"\":0},")), OUT_OF_MEMORY),
        (format!("{{{{ parseYAML {} }}}}", big("[a,a,a,a,")), OUT_OF_MEMORY),
        (format!("{shared}{{{{ toYAML $a }}}}"), "MiB"),
        (format!("{{{{ js {} }}}}", big("<")), OUT_OF_MEMORY),
        (format!("{{{{ split `` {} }}}}", big("a")), OUT_OF_MEMORY),
        ("{{ regexReplaceAll (repeat 500 `(a?)`) `` `a` }}".to_owned(), "groups"),
        (
            format!(
                "{{{{ define `a` }}}}{{{{ {} }}}}{{{{ executeTemplate `a` }}}}{{{{ end }}}}{{{{ template `a` }}}}",
                big("a")
            ),
            OUT_OF_MEMORY,
        ),
        (
            format!("{{{{ define `a` }}}}{declarations}{{{{ template `a` }}}}{{{{ end }}}}{{{{ template `a` }}}}"),
            OUT_OF_MEMORY,
        ),
    ]
}

fn status_bytes(name: &str) -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    1024 * line.trim().trim_end_matches(" kB").parse::<usize>().unwrap()
}

#[test]
fn no_template_takes_more_than_the_bound() {
    let Ok(number) = env::var(CASE) else {
        for number in 0..cases().len() {
            let mut command = Command::new(env::current_exe().unwrap());
            let output =
                command.args([THIS_TEST, "--exact", "--nocapture"]).env(CASE, number.to_string()).output().unwrap();
            let said = String::from_utf8_lossy(&output.stderr);
            assert!(output.status.success() && said.contains(" took "), "case {number}: {said:.2000}");
            eprint!("{said}");
        }
        return;
    };
    let (text, ending) = cases().swap_remove(number.parse().unwrap());
    let before = status_bytes("VmRSS:");
    let outcome = Compiled::new(&text, BRACES).map(render_compiled);
    let taken = status_bytes("VmHWM:") - before;
    eprintln!("case {number} took {} MiB", taken >> 20);
    assert!(taken <= MAX_MEMORY_BYTES && format!("{outcome:?}").contains(ending), "{outcome:?}");
}

#[test]
fn what_nothing_refers_to_any_more_does_not_count() {
    let text = "{{ $text := repeat 100000 `a` }}{{ $all := dict }}\
        {{ range 1200 }}{{ $text = cat $text . }}{{ $_ := set $all (toString .) . }}{{ end }}{{ len $all }}";
    assert_eq!(render(text), Outcome::Text("1200".to_owned()));
}
