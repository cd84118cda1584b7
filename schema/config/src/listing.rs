//! Every key that a file may hold, for the check that a released one stays.

use drayman_events::PressureSignal;
use drayman_hcl::{Report, Source, Value};

use crate::{
    draft::Draft,
    keys::{HOST_NETWORK, HOST_VOLUME, Key, Section, TOP},
    values,
};

/// A value of each type, in HCL.
const SAMPLES: &str = r#"
    boolean = true
    integer = 1
    text = "word"
    duration = "30s"
    size = "1MB"
    quantity = "1Mi"
    percentage = "10%"
    range = "1-2"
    cidr = "10.0.0.0/8"
    path = "/a"
    socket = "unix:///a"
    list = ["chown"]
"#;

type Listing = Vec<(String, Vec<String>)>;

/// The path of each key, with the types of value that it is found to take.
pub fn keys() -> Listing {
    let source = Source::decode("samples", SAMPLES.as_bytes()).expect("they are UTF-8");
    let read = drayman_hcl::read_hcl1(&source, &mut Report::new(Some(&source))).map(|node| node.value);
    let Some(Value::Object(samples)) = read else { unreachable!("the samples are HCL") };
    let taken = |takes: &dyn Fn(&mut Draft, &Value) -> bool| {
        let taken = samples.iter().filter(|sample| takes(&mut Draft::default(), &sample.node.value));
        taken.map(|sample| sample.key.text.clone()).collect()
    };
    let (mut listing, mut sections): (Listing, Vec<(String, &Section)>) = (Vec::new(), vec![(String::new(), &TOP)]);
    while let Some((outer, section)) = sections.pop() {
        let ignored = section.planned.split_whitespace().chain(section.foreign.split_whitespace());
        listing.extend(ignored.map(|name| (format!("{outer}{name}"), Vec::new())));
        for (name, key) in section.keys {
            let path = format!("{outer}{name}");
            match *key {
                Key::Section(inner) => sections.push((format!("{path}."), inner)),
                Key::HostVolumes => sections.push((format!("{path}.NAME."), &HOST_VOLUME)),
                Key::HostNetworks => sections.push((format!("{path}.NAME."), &HOST_NETWORK)),
                Key::Signals(set) => listing.extend(PressureSignal::ALL.map(|signal| {
                    (format!("{path}.{signal}"), taken(&|draft, value| set(draft, signal, value).is_ok()))
                })),
                _ => {}
            }
            let types = taken(&|draft, value| match key {
                Key::Set(set) => set(draft, value).is_ok(),
                Key::Drivers(_) => values::comma_list(value).is_ok(),
                Key::Role | Key::Protection(_) => values::flag(value).is_ok(),
                _ => false,
            });
            listing.push((path, types));
        }
    }
    listing
}
