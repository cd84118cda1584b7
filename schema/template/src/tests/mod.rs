mod memory;

use drayman_events::{
    AllocId, Index, NodeId,
    catalogue::Instance,
    job::CheckStatus,
    lookup::{Fact, Listed, ListedNode, VariableInfo},
};

use super::*;

const BRACES: (&str, &str) = ("{{", "}}");

fn pairs(entries: &[(&str, &str)]) -> BTreeMap<String, String> {
    entries.iter().map(|(key, value)| ((*key).to_owned(), (*value).to_owned())).collect()
}

fn listed(port: u16, tag: &str, health: Option<CheckStatus>) -> Listed {
    let instance = Instance {
        key: "web".to_owned(),
        name: "web".to_owned(),
        address: "192.0.2.1".to_owned(),
        port,
        tags: vec![tag.to_owned()],
        meta: pairs(&[("zone", tag)]),
        health,
        checks: Vec::new(),
        problem: None,
    };
    Listed {
        instance,
        job: "web".into(),
        alloc: AllocId::from(u128::from(port)),
        node: NodeId::from(1 + u128::from(port / 4)),
        node_name: format!("n{}", 1 + port / 4),
        node_address: "192.0.2.1".to_owned(),
        datacenter: "dc1".to_owned(),
    }
}

fn node(number: u128, datacenter: &str) -> ListedNode {
    let (name, address, meta) = (format!("n{number}"), format!("10.0.0.{number}"), pairs(&[("rack", "r9")]));
    ListedNode { id: NodeId::from(number), name, address, datacenter: datacenter.to_owned(), meta }
}

fn interfaces(name: &str, networks: &str, has_default_route: bool) -> Vec<Interface> {
    let (name, flags) = (Arc::from(name), if name == "lo" { 0x49 } else { 0x1043 });
    let one =
        |text| Interface { name: Arc::clone(&name), network: Network::parse(text).unwrap(), flags, has_default_route };
    networks.split(' ').map(one).collect()
}

fn world() -> World {
    let stamp = (Index(7), Timestamp::from_unix_nanos(1_700_000_000_500_000_000));
    let info = VariableInfo { namespace: "default".into(), path: "nomad/jobs".into(), created: stamp, modified: stamp };
    let (passing, warning) = (Some(CheckStatus::Passing), Some(CheckStatus::Warning));
    let web = vec![listed(1, "a", passing), listed(2, "b", passing), listed(3, "a", warning), listed(4, "a", None)];
    let items = pairs(&[("pass", "a\"<b"), ("user", "ada")]);
    let facts = [
        (Need::Variable("nomad/jobs".into()), Fact::Variable(Some((info.clone(), items)))),
        (Need::Variable("nomad/jobs/web".into()), Fact::Variable(None)),
        (Need::Variable("nomad/jobs/other".into()), Fact::Denied("not yours".to_owned())),
        (Need::Variables, Fact::Variables(vec![info])),
        (Need::Service("web".to_owned()), Fact::Service(web)),
        (Need::Nodes(None), Fact::Nodes(vec![node(3, "dc2"), node(1, "dc1"), node(2, "dc1")])),
        (Need::Nodes(Some("dc2".to_owned())), Fact::Nodes(vec![node(3, "dc2")])),
        (Need::Datacenters, Fact::Datacenters(["dc1", "dc2"].map(str::to_owned).into())),
        (Need::Node("n3".to_owned()), Fact::Nodes(vec![node(3, "dc2")])),
        (Need::Node(NodeId::from(1).to_string()), Fact::Nodes(vec![node(1, "dc1")])),
        (Need::NodeServices(NodeId::from(2)), Fact::Service(vec![listed(4, "a", None)])),
        (Need::Services, Fact::Services([("web".to_owned(), ["a".to_owned()].into())].into())),
    ];
    World {
        env: pairs(&[
            ("PORT", "80"),
            ("NOMAD_NAMESPACE", "default"),
            ("node.unique.id", &NodeId::from(2).to_string()),
            ("node.unique.name", "n2"),
            ("attr.unique.network.ip-address", "10.0.0.2"),
            ("meta.rack", "r1"),
        ])
        .into(),
        facts: Arc::new(facts.into()),
        files: [("local/a".to_owned(), Some(Ok("text".into()))), ("local/b".to_owned(), None)].into(),
        interfaces: interfaces("lo", "127.0.0.1/8 10.1.2.3/24 198.18.0.9/15 ::1", false).into(),
        now: stamp.1,
        seed: "seed".to_owned(),
        is_overdue: None,
    }
}

fn render(text: &str) -> Outcome {
    render_compiled(Compiled::new(text, BRACES).unwrap_or_else(|problems| panic!("{text}: {problems:?}")))
}

fn render_compiled(compiled: Compiled) -> Outcome {
    let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
    thread.spawn(move || compiled.render(&world(), false).0).unwrap().join().unwrap()
}

/// Each line is a template, an arrow and what is expected.
fn table(lines: &str, fits: impl Fn(&str, &str) -> Result<(), String>) {
    let rows = lines.lines().filter_map(|line| line.trim().split_once(" => "));
    let wrong: Vec<_> = rows.filter_map(|(text, wanted)| Some((text, fits(text, wanted).err()?))).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

fn renders(lines: &str) {
    table(lines, |text, wanted| match render(text) {
        Outcome::Text(text) if text == wanted.replace('⏎', "\n") => Ok(()),
        other => Err(format!("{other:?}")),
    });
}

#[test]
fn functions_take_their_arguments_as_in_consul_template() {
    renders(
        r#"
        ${HOME} { => ${HOME} {
        a {{- /* b */ -}} c{{ env "NONE" }}{{ envOrDefault "NONE" "d" }} => acd
        {{ env "PORT" | parseInt | add 1 }} {{ 10 | subtract 2 }} {{ 7 | divide 2 }} {{ 7 | modulo 4 }} => 81 8 3 3
        {{ multiply 1.5 3 }} {{ minimum 2 1 }} {{ parseBool "t" }} {{ parseInt "" }} => 4.5 1 true 0
        {{ printf "%s:%03d" "a" 7 }} {{ print 1 2 }} {{ urlquery "a b" }} => a:007 1 2 a+b
        {{ "a.b" | replaceAll "." "_" | toUpper }} {{ "ab cd" | toTitle }} {{ "ab" | trimPrefix "a" }} => A_B Ab Cd b
        {{ " a,b " | split "," | join "-" }} {{ len (split "," "") }} => a-b 0
        {{ "a-1" | regexReplaceAll "(\\w)-(\\d)" "${2}$1" }} {{ regexMatch "^a" "ba" }} => 1a false
        {{ "a\n\nb" | indent 1 }} =>  a⏎⏎ b
        {{ range $i := loop 2 5 }}{{ $i }}{{ end }} {{ split "," "a,b" | contains "b" }} {{ in "abc" "x" }} => 234 true false
        {{ with parseJSON `{"a":{"b":[1,"<"]}}` }}{{ toJSON .a }} {{ .c }}{{ end }} => {"b":[1,"\u003c"]} <no value>
        {{ parseJSON `{"a":{"b":["no",{"c":1,"d":"x"}]}}` | toYAML }} => a:⏎  b:⏎  - "no"⏎  - c: 1⏎    d: x
        {{ splitToMap "," "=" "a/b=1,a/c=2" | explodeMap | toJSON }} => {"a":{"b":"1","c":"2"}}
        {{ dict "a" 1 "b" 2 | mergeMap (dict "a" 0) | toJSON }} => {"a":0,"b":2}
        {{ "hi" | base64Encode }} {{ "aGk=" | base64Decode }} {{ sha256Hex "" | sprig_trunc 8 }} => aGk= hi e3b0c442
        {{ slice "abc" 1 }} {{ slice "abc" 0 1 }} {{ slice (loop 4) 1 2 3 }} {{ slice "a" }} => bc a [1] a
        {{ md5sum "" }} => d41d8cd98f00b204e9800998ecf8427e
        {{ define "t" }}<{{ . }}>{{ end }}{{ executeTemplate "t" "a" | toUpper }}{{ template "t" 1 }} => <A><1>
        {{ scratch.Set "a" 1 }}{{ scratch.SetX "a" 2 }}{{ scratch.MapSet "m" "k" 3 }}{{ scratch.Get "a" }}{{ scratch.MapValues "m" }} => 1[3]
        {{ timestamp }} {{ timestamp "unix" }} {{ timestamp "Jan 2, 06 3PM" }} => 2023-11-14T22:13:20Z 1700000000 Nov 14, 23 10PM
        {{ env "NONE" | sprig_default "x" | sprig_quote }} {{ sprig_sub 5 2 }} {{ file "local/a" }} => "x" 3 text
        {{ (sprig_split ":" "a:b")._1 }} {{ substr 1 3 "abcd" }} {{ nospace "a b" }} {{ regexFind "[0-9]+" "a12b" }} => b bc ab 12
        {{ prepend (list 1 0 2) 3 | compact | reverse | rest }} {{ without (list 1 2) 1 | toStrings | toRawJson }} => [1 3] ["2"]
        {{ with node }}{{ .Node.Node }} {{ .Node.Address }} {{ .Node.Meta.rack }}{{ end }} => n2 10.0.0.2 r1
        {{ if eq 1 2 }}a{{ else if eq 1 1 }}b{{ else }}c{{ end }} => b
        "#,
    );
}

/// An end-to-end test holds Nomad to the same file.
#[test]
fn functions_give_what_they_give_in_nomad() {
    renders(include_str!("as_in_nomad.txt"));
}

#[test]
fn dates_are_reckoned_from_the_moment_of_rendering() {
    renders(
        r#"
        {{ now }} {{ now | date "2006-01-02 15:04" }} {{ htmlDate 86400 }} => 2023-11-14 22:13:20.5 +0000 UTC 2023-11-14 22:13 1970-01-02
        {{ dateInZone "15:04 MST -07:00" now "Europe/Paris" }} {{ htmlDateInZone now "Asia/Tokyo" }} => 23:13 CET +01:00 2023-11-15
        {{ now | dateModify "-1.5h" | ago }} {{ now | dateModify "never" | unixEpoch }} {{ duration 95 }} => 1h30m0s 1700000000 1m35s
        {{ now.UTC.Format "Jan 2" }} {{ "3PM" | now.Format }} {{ (now.Add 1500000).Sub now }} => Nov 14 10PM 1.5ms
        {{ (nomadVar "nomad/jobs").Metadata.ModifyTime.Time.Format "2006" }} {{ timestamp "05,000 100%" }} => 2023 20,500 1100%
        {{ expandenv "$PORT ${PORT}a $NONE $" }} {{ sprig_env "PORT" }} => 80 80a  $ 80
        "#,
    );
}

#[test]
fn what_is_random_follows_from_the_seed_and_the_line() {
    let text = r#"{{ range env "TURNS" | loop }}{{ $_ := uuidv4 }}{{ end }}
        {{ randAlphaNum 20 }} {{ randAlphaNum 20 }} {{ uuidv4 }} {{ randNumeric 9 }} {{ shuffle "abcdef" }} {{ randBytes 4 }}"#;
    let words = |seed: &str, turns: &str| {
        let world = World { seed: seed.to_owned(), env: pairs(&[("TURNS", turns)]).into(), ..world() };
        let Outcome::Text(text) = Compiled::new(text, BRACES).unwrap().render(&world, false).0 else { panic!() };
        text.split_whitespace().map(str::to_owned).collect::<Vec<_>>()
    };
    let (ours, theirs) = (words("a", "1"), words("b", "1"));
    assert!(ours == words("a", "5") && ours[0] != ours[1] && ours.iter().zip(&theirs).all(|(a, b)| a != b), "{ours:?}");
    let shape =
        "^[[:alnum:]]{20} [[:alnum:]]{20} [0-9a-f-]{14}4[0-9a-f]{3}-[89ab][0-9a-f-]{16} [0-9]{9} [a-f]{6} .{6}==$";
    assert!(regex_lite::Regex::new(shape).unwrap().is_match(&ours.join(" ")), "{ours:?}");
    let Outcome::Text(line) = render(r#"{{ htpasswd "me" "pw" }}"#) else { panic!() };
    assert!(bcrypt::verify("pw", line.strip_prefix("me:").unwrap()).unwrap());
}

#[test]
fn sockaddr_prefers_the_interface_with_the_default_route() {
    let all =
        [interfaces("docker0", "172.17.0.1/16", false), interfaces("eth0", "fd00::2/64 10.0.0.2/24 8.8.4.4/24", true)];
    let text = r#"{{ sockaddr "GetPrivateIPs" }}, {{ sockaddr "GetPublicIP" }}, {{ sockaddr `GetDefaultInterfaces | join "type" "+"` }}"#;
    let outcome =
        Compiled::new(text, BRACES).unwrap().render(&World { interfaces: all.concat().into(), ..world() }, false).0;
    assert_eq!(outcome, Outcome::Text("10.0.0.2 fd00::2 172.17.0.1, 8.8.4.4, IPv6+IPv4+IPv4".to_owned()));
}

#[test]
fn nodes_are_listed_by_name_and_found_by_it() {
    renders(
        r#"
        {{ range nodes }}{{ .Node }}{{ end }} {{ range nodes "~_agent" }}{{ .Node }}{{ end }} => n1n2n3 n2n1n3
        {{ datacenters }} {{ range nodes "@dc2" }}{{ .Address }} {{ .Meta.rack }} {{ .TaggedAddresses.lan }}{{ end }} => [dc1 dc2] 10.0.0.3 r9 10.0.0.3
        {{ (node "n3").Node.Datacenter }} {{ with node "n3@dc1" }}there{{ else }}not{{ end }} => dc2 not
        {{ range node.Services }}{{ .Service }}:{{ .Port }} {{ .Meta.zone }}{{ end }} => web:4 a
        {{ range service "web" }}{{ .NodeMeta.rack }} {{ .Tags.Contains "a" }},{{ end }} => r9 true,r9 false,
        "#,
    );
    let own = Compiled::new("{{ node.Node.Address }}", BRACES).unwrap();
    assert_eq!(own.render(&world(), false).1, Inputs::default());
}

#[test]
fn services_are_chosen_by_health_tag_and_key() {
    renders(
        r#"
        {{ range nomadService "web" }}{{ .Port }}{{ end }} {{ range nomadService "a.web" }}{{ .Port }}{{ end }} => 123 13
        {{ range service "web" }}{{ .Port }}{{ end }} {{ range service "web|any" }}{{ .Port }}{{ end }} => 12 1234
        {{ range service "web" "warning,critical" }}{{ .Status }} {{ end }}{{ len (service "web@dc2") }} => warning critical 0
        {{ with index (service "web") 0 }}{{ .Node }} {{ .Address }} {{ .Tags }}{{ .ServiceMeta.no }}{{ end }} => n1 192.0.2.1 [a]
        {{ range $tag, $all := service "web|any" | byTag }}{{ $tag }}{{ len $all }}{{ end }} => a3b1
        {{ range $zone, $all := service "web" | byMeta "zone" }}{{ $zone }}{{ end }} => ab
        {{ range service "web~_agent|any" }}{{ .Port }}{{ end }} => 4123
        {{ len (nomadService 2 "key" "web") }} {{ range nomadServices }}{{ .Name }}{{ .Tags }}{{ end }} => 2 web[a]
        "#,
    );
}

#[test]
fn a_variable_has_its_items_and_their_methods() {
    renders(
        r#"
        {{ with nomadVar "nomad/jobs" }}{{ .user }} {{ .pass.Value | toJSON }}{{ .none }}{{ index . "none" }}{{ end }} => ada "a\"\u003cb"
        {{ $v := nomadVar "nomad/jobs@default" }}{{ $v.Keys }} {{ range $v.Tuples }}{{ .K }}{{ end }} => [pass user] passuser
        {{ range nomadVar "nomad/jobs" }}{{ .Key }}={{ . }};{{ end }} => pass=a"<b;user=ada;
        {{ (nomadVar "nomad/jobs").Metadata.ModifyIndex }} {{ (nomadVar "nomad/jobs").Parent.Items.user }} => 7 ada
        {{ nomadVarExists "nomad/jobs" }} {{ nomadVarExists "nomad/jobs/web" }} => true false
        {{ range nomadVarList }}{{ . }} {{ .ModifyTime }} {{ (nomadVar .Path).user }}{{ end }} => nomad/jobs 2023-11-14 22:13:20.5 +0000 UTC ada
        "#,
    );
    let strict = Compiled::new(r#"[[ (nomadVar "nomad/jobs").none ]]{{"#, ("[[", "]]")).unwrap();
    assert_eq!(strict.render(&world(), false).0, Outcome::Text("{{".to_owned()));
    assert!(matches!(strict.render(&world(), true).0, Outcome::Failed(it) if it.message.contains("no key \"none\"")));
}

#[test]
fn a_rendering_names_all_that_it_lacks() {
    let text = r#"{{ range service "db" }}{{ end }}{{ file "c" }}{{ index (nomadService "cache") 0 }}"#;
    let (outcome, inputs) = Compiled::new(text, BRACES).unwrap().render(&world(), false);
    let needs = ["db", "cache"].map(|name| Need::Service(name.to_owned())).into();
    assert_eq!((outcome, inputs), (Outcome::Unknown, Inputs { needs, files: ["c".to_owned()].into() }));
    let absent = Absent::Variable("nomad/jobs/web".into());
    assert_eq!(render(r#"{{ (nomadVar "nomad/jobs/web").a | parseInt }}"#), Outcome::Awaits(absent));
    assert_eq!(render(r#"{{ file "local/b" }}"#), Outcome::Awaits(Absent::File("local/b".to_owned())));
    assert_eq!(render(r#"{{ nomadVarListSafe "x" }}"#), Outcome::Awaits(Absent::AnyVariable));
}

#[test]
fn a_failure_names_its_cause_and_no_value_and_work_is_bounded() {
    let lines = r#"
        a⏎{{ (nomadVar "nomad/jobs").user | parseInt }} => line 2: `parseInt`: the text is not an integer
        {{ nomadVar "nomad/jobs/other" }} => not yours
        {{ nomadVar "nomad/jobs@prod" }} => its own namespace
        {{ range service "web" }}{{ .Adress }}{{ end }} => did you mean "Address"?
        {{ divide 0 1 }} => divides by zero
        {{ add 1 }} => cannot take 1 arguments
        {{ mustEnv "NONE" }} => "NONE" is not set
        {{ $a := "a" }}{{ range 64 }}{{ $a = print $a $a }}{{ end }} => larger than 4 MiB
        {{ $a := 1 }}{{ range 100 }}{{ $a = list $a }}{{ end }} => nests over 64 deep
        {{ $a := repeat 1000000 "a" }}{{ replaceAll "a" $a $a }} => larger than 4 MiB
        {{ $a := repeat 1000000 "a" }}{{ printf (repeat 1000 "%[1]s") $a }} => over 64 MiB of memory
        {{ $a := repeat 1000000 "a" }}{{ range 9 }}{{ $a }}{{ end }} => larger than 4 MiB
        {{ $a := repeat 4000000 "a" }}{{ range 600 }}{{ $b := slice $a 1 }}{{ end }} => too much work
        {{ slice "a" 2 }} => out of range
        {{ dict (repeat 100000 "/") 1 | explodeMap }} => over 64 MiB of memory
        {{ range 2000 }}{{ file (toString .) }}{{ end }} => over 1024 services
        {{ service (repeat 2000 "a") }} => 1024 bytes at most
        {{ (nomadVar "nomad/jobs").user | printf "a: [%s" | parseYAML }} => not YAML
        {{ ("a").Format "b" }} => a string has no method "Format"
        {{ sockaddr (print "GetAllInterfaces | sort `x`") }} => `sockaddr`: `sort`: a criterion is
        {{ mustToDate "2006" "x" }} => does not fit the layout
        {{ dateInZone "" 1 "Mars" }} => no such time zone
        {{ semverCompare ">>1" "1" }} => not a range
        {{ loop 9000000000 }} => larger than 4 MiB
        {{ range 9000000000 }}{{ end }} => too much work
        {{ define "a" }}{{ template "a" }}{{ end }}{{ template "a" }} => recursion limit
        {{ define "a" }}{{ if lt . 90 }}{{ template "a" add 1 . }}{{ else }}{{ executeTemplate "a" 0 }}{{ end }}{{ end }}{{ template "a" 0 }} => nests over 16 deep
    "#;
    table(lines, |text, wanted| match render(&text.replace('⏎', "\n")) {
        Outcome::Failed(it) if it.to_string().contains(wanted) && !it.message.contains("ada") => Ok(()),
        other => Err(format!("{other:?}")),
    });
}

#[test]
fn what_can_never_be_rendered_is_refused_by_name() {
    let lines = r#"
        {{ if false }}{{ key "a" }}{{ end }} => "key" needs Consul's key-value store; keep the values in a variable
        {{ define "a" }}{{ (secret "a").Data }}{{ end }} => "secret" needs Vault
        {{ "a" | toJSONPrety }} => did you mean "toJSONPretty"?
        {{ .Tags.Contain "a" }} => "Contain" cannot be given arguments; did you mean "Contains"?
        {{ nodes "~other" }} => nearness to another
        {{ sockaddr "GetPrivatIP" }} => did you mean "GetPrivateIP"?
        {{ sockaddr "env `HOME`" }} => there is no function "env"
        {{ sprig_getHostByName "a" }} => would ask the network
        {{ $_ := set .inner "a" 1 }} => only a dictionary that is in a variable of its own
        {{ service "a|fine" }} => a status is one of
        {{ if true }}a => exactly one `end`
        a{{ end }}b => exactly one `end`
        a{{ else }}b => exactly one `end`
        {{ env "a" => lacks its "}}"
    "#;
    table(lines, |text, wanted| match Compiled::new(text, BRACES) {
        Err(problems) if problems[0].to_string().contains(wanted) => Ok(()),
        other => Err(format!("{:?}", other.err())),
    });
    for deep in ["{{ if 1 }}", "{{ if 1 }}{{ else if 1 }}", "{{else\nwith 1}}", "("] {
        let start = if deep == "(" { "{{" } else { "{{ if 1 }}" };
        assert!(Compiled::new(&format!("{start}{}}}}}", deep.repeat(3000)), BRACES).is_err());
    }
    let whole = r#"{{ define "a" }}{{ range $i, $v := (f .A "b").C | g 'x' -}}{{ else with $v = 1 }}{{/* c */}}{{ template "a" . }}"#;
    assert!((3..whole.len()).all(|end| Compiled::new(&whole[..end], BRACES).is_err()));
    assert_eq!(Compiled::new(r#"{{ nomadVar "team/db" | spew_dump }}"#, BRACES).unwrap().warnings.len(), 2);
}

#[test]
fn no_chain_of_branches_overflows_the_callers_stack() {
    for left in ["e", "s", "i"] {
        let text = format!("{left}if 1>{}", format!("{left}else if 1>").repeat(3000));
        assert!(Compiled::new(&text, (left, ">")).is_err());
    }
    assert!(Compiled::new(&format!("{{{{if 1}}}}{}", "{{else/**/if 1}}".repeat(3000)), BRACES).is_err());
    let deepest = ["{{if 1}}".repeat(98), "{{else if 1}}".repeat(1024), "{{end}}".repeat(98)].concat();
    assert_eq!(render(&deepest), Outcome::Text(String::new()));
}

#[test]
fn a_rendering_ends_when_its_time_is_up() {
    use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
    static ASKED: AtomicU32 = AtomicU32::new(0);
    let world = World { is_overdue: Some(|| ASKED.fetch_add(1, Relaxed) > 50), ..world() };
    for text in ["{{ range 100 }}{{ eq 1 1 }}{{ end }}", r#"{{ regexReplaceAll "a" "" (repeat 100 "a") }}"#] {
        ASKED.store(0, Relaxed);
        let outcome = Compiled::new(text, BRACES).unwrap().render(&world, false).0;
        assert!(matches!(outcome, Outcome::Failed(it) if it.message.contains("too much work")), "{text}");
    }
}

#[test]
fn an_env_file_is_read_like_a_shells() {
    let text = "# note\r\n\n  export A = b c # d\nB=\"x\\n\\u00e9\"'\\#' y\nC=\nD=a=b";
    assert_eq!(parse_env(text), Ok(pairs(&[("A", "b c"), ("B", "x\né\\# y"), ("C", ""), ("D", "a=b")])));
    for (text, why) in
        [("sesame", "has no"), ("1=sesame", "name"), ("A=\"sesame", "not closed"), ("A=\"\\q\"", "escape")]
    {
        let problem = parse_env(&format!("\n{text}")).unwrap_err().to_string();
        assert!(problem.contains("line 2") && problem.contains(why) && !problem.contains("sesame"), "{problem}");
    }
}
